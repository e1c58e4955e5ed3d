// `relight report`: a run as one HTML page, which loads nothing and runs no script.
#include "cli/command.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "cli/report/charts.h"
#include "cli/report/html.h"
#include "cli/report/style.h"
#include "cli/status/words.h"
#include "recovery/journal/journal.h"
#include "recovery/journal/privacy.h"

namespace relight::report {
namespace {

constexpr size_t kMostFaults = 200;
constexpr char kHead[] =
    R"(<meta charset="utf-8"><meta name="viewport" content="width=device-width">)"
    R"(<meta http-equiv="Content-Security-Policy" )"
    R"(content="default-src 'none'; style-src 'unsafe-inline'">)";

std::string Paragraph(std::string_view text) {
  return text.empty() ? "" : Element("p", Escaped(text));
}
std::string Aside(std::string_view text) { return Element("p", Element("small", Escaped(text))); }
std::string Code(std::string_view text) {
  return text.empty() ? "" : Element("p", Element("code", Escaped(text)));
}

std::string Overview(const RunStatus& status) {
  std::string html = Paragraph(StateWords(status));
  if (status.started && !status.started->command().empty()) {
    html +=
        Code(status.started->command(0).substr(0, status.started->command(0).find_first_of("= ")));
  }
  for (const std::string& warning : status.warnings) html += Aside(warning);

  std::string tiles;
  const auto tile = [&](std::string_view name, const auto&... value) {
    tiles += Element("div", Element("small", name) + Element("b", absl::StrCat(value...)));
  };
  if (status.step) {
    tile("step", *status.step, status.total_steps ? absl::StrCat(" of ", *status.total_steps) : "");
  }
  tile("running time", TimeWords(status.timeline.now()));
  if (status.steps_per_second) tile("speed", SpeedWords(*status.steps_per_second));
  if (status.seconds_left) tile("time left", TimeWords(*status.seconds_left));
  if (status.overhead_percent) tile("overhead", PercentWords(*status.overhead_percent));
  tile("faults", status.faults.size());
  if (status.timeline.has_steps()) tile("work lost", LossWords(status.timeline));
  if (!status.checkpoints.empty()) tile("newest checkpoint", "step ", status.checkpoints.back());
  return html + Element(R"(div class="tiles")", tiles);
}

std::string TimeSpent(const RunStatus& status, const Series& series) {
  static constexpr const char* kNames[Timeline::kActivities] = {
      "training",   "steps that were undone", "starting", "recovering", "hanging",
      "diagnosing", "saving and ending"};
  const Timeline& timeline = status.timeline;
  if (timeline.now() <= 0) return "";
  const auto seconds = timeline.SecondsByActivity();
  std::string rows;
  for (int activity = 0; activity < Timeline::kActivities; ++activity) {
    if (seconds[activity] <= 0) continue;
    const double percent = 100 * seconds[activity] / timeline.now();
    const std::string bar =
        absl::StrFormat(R"(i class="a%d" style="width:%.1f%%")", activity, percent);
    rows += Element("tr", Element("td", kNames[activity]) +
                              Element("td", TimeWords(seconds[activity])) +
                              Element("td", absl::StrFormat("%.1f%%", percent)) +
                              Element("td", Element(bar, "")));
  }
  const double idle = timeline.seconds_between_commands();
  return Element("h2", "Timeline") + TimelineChart(status, series.saves) +
         Element("h2", "Where the time went") + Element("table", rows) +
         (idle > 0 ? Aside(TimeWords(idle) + " between commands is left out.") : "");
}

std::string Metrics(const RunStatus& status, const Series& series) {
  if (series.metrics.empty()) return "";
  std::string charts;
  for (const auto& [name, points] : series.metrics) {
    charts += Element("div", Element("h3", Escaped(name)) + MetricChart(points, status));
  }
  return Element("h2", "Metrics") + Element(R"(div class="charts")", charts) +
         Aside(absl::StrCat("A dashed line marks a rollback, and orange what it undid.",
                            series.has_more_metrics ? " Further metrics are in the journal." : ""));
}

std::string Diagnosis(const FaultRecord& record) {
  const pb::Fault& fault = record.failed.fault();
  std::vector<std::string> where;
  if (!fault.scope().empty()) where.push_back("scope " + fault.scope());
  if (!fault.kernel().empty()) where.push_back("kernel " + fault.kernel());
  if (!fault.source_location().empty()) where.push_back("at " + fault.source_location());
  if (!fault.place().empty()) where.push_back("at " + fault.place());
  if (!fault.noticed_by().empty()) where.push_back("noticed by " + fault.noticed_by());
  std::string outcome = absl::FormatTime("%Y-%m-%d %H:%M:%S UTC",
                                         absl::FromUnixMillis(record.unix_ms), absl::UTCTimeZone());
  if (const std::string recovery = RecoveryWords(record); !recovery.empty())
    outcome += "; " + recovery;
  if (record.lost_steps > 0) outcome += "; " + Counted(*record.lost_steps, "step") + " undone";
  return Element("article", Element("h3", Escaped(FaultWords(record))) + Aside(outcome) +
                                Code(fault.error()) + Paragraph(absl::StrJoin(where, ", ")) +
                                (record.injected ? "" : Paragraph(fault.advice())));
}

std::string Faults(const RunStatus& status) {
  if (status.faults.empty()) return "";
  std::string html = Element("h2", "Faults");
  const size_t hidden = status.faults.size() - std::min(status.faults.size(), kMostFaults);
  if (hidden > 0)
    html += Aside(absl::StrCat(KindsWords(status), ". The last ", kMostFaults, " follow."));
  for (size_t i = hidden; i < status.faults.size(); ++i) html += Diagnosis(status.faults[i]);
  return html;
}

// The page is handed on, and these texts may quote the program's output.
void Redact(const Redactor& redactor, RunStatus& status) {
  for (std::string& warning : status.warnings) warning = redactor.Redact(warning);
  if (status.ended) status.ended->set_message(redactor.Redact(status.ended->message()));
  for (FaultRecord& record : status.faults) {
    pb::Fault& fault = *record.failed.mutable_fault();
    fault.set_error(redactor.Redact(fault.error()));
  }
}

std::string Page(const std::string& name, const RunStatus& status, const Series& series) {
  const std::string head =
      kHead + Element("title", Escaped("Relight: " + name)) + Element("style", kStyle);
  const std::string body = Element("h1", Escaped(name)) + Overview(status) +
                           TimeSpent(status, series) + Metrics(status, series) + Faults(status);
  return "<!doctype html>\n" +
         Element(R"(html lang="en")", Element("head", head) + Element("body", body));
}

absl::StatusOr<std::string> ReportPage(const std::string& run_dir) {
  Series series;
  Redactor redactor;
  const auto note_command = [&](const pb::Event& event) {
    if (event.has_started()) redactor.Add(event.started());
  };
  StatusReader reader(run_dir, [&](const pb::Event& event, const Timeline& timeline) {
    series.Add(event, timeline);
    note_command(event);
  });
  ASSIGN_OR_RETURN(RunStatus status, reader.Read());
  for (const MachineStatus& machine : status.machines) {
    ReadJournal(HomeOf(run_dir, machine.number), note_command).IgnoreError();
  }
  Redact(redactor, status);
  return Page(NameOf(RealFileSystem().Resolve(run_dir)), status, series);
}

struct Arguments {
  std::string dir;
  std::string output;
};

int Write(const Arguments& arguments) {
  const absl::StatusOr<std::string> page = ReportPage(arguments.dir);
  if (!page.ok()) {
    Say(page.status().message());
    return kExitUsage;
  }
  if (arguments.output == "-") return std::cout << *page << std::flush ? 0 : kExitCouldNotSave;
  const std::string path =
      arguments.output.empty() ? arguments.dir + "/report.html" : arguments.output;
  std::error_code ignored;
  if (std::filesystem::equivalent(path, arguments.dir + "/" + kJournalName, ignored)) {
    Say(path, " is the run's journal. Name another file with -o.");
    return kExitUsage;
  }
  if (!(std::ofstream(path) << *page << std::flush)) {
    Say("cannot write ", path, ": ", std::strerror(errno), ". Name another file with -o.");
    return kExitCouldNotSave;
  }
  std::cout << Printable(path) << "\n";
  return 0;
}

const Command kReport(25, [](CLI::App& app, int& exit_code) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *app.add_subcommand("report", "Write a run's history as one HTML page");
  command.add_option("RUN_DIR", arguments->dir, "The run directory")->required();
  command
      .add_option("-o,--output", arguments->output, "Instead of RUN_DIR/report.html; - is stdout")
      ->type_name("FILE");
  command.footer("Example: relight report runs/gpt -o gpt.html");
  command.callback([arguments, &exit_code] { exit_code = Write(*arguments); });
});

}  // namespace
}  // namespace relight::report
