#include "cli/doctor/gather.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cli/doctor/binary/library_name.h"
#include "cli/doctor/probes/probes.h"
#include "proto/json.h"
#include "recovery/process/helper.h"

namespace relight::doctor {
namespace {

Facts LastFacts(std::string_view output) {
  const std::vector<std::string_view> lines = absl::StrSplit(output, '\n');
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
    std::string_view json = *line;
    Facts facts;
    if (absl::ConsumePrefix(&json, kFactsPrefix) && FromJson(json, facts).ok()) return facts;
  }
  return {};
}

std::string HowItEnded(const HelperResult& result) {
  std::string_view said = absl::StripAsciiWhitespace(result.errors);
  said = said.substr(said.rfind('\n') + 1, 300);
  return absl::StrCat(result.status.ok() ? "exited without an answer" : result.status.message(),
                      said.empty() ? "" : " after printing: ", ValidUtf8(said));
}

// One probe at a time: a GPU in exclusive mode admits no more.
class Prober {
 public:
  Prober(EventLoop& loop, absl::Duration limit, Request request)
      : loop_(loop), limit_(limit), request_(std::move(request)) {}

  Facts& facts() { return *request_.mutable_known(); }

  void Probe(const std::string& name) {
    HelperJob job;
    job.argv = {"relight", "doctor-probe", name};
    job.input = ToJson(request_);
    Run(name, std::move(job));
  }

  void ProbeGpus() {
    Probe("nvml");  // First, or it would list our own contexts.
    Probe("gpu");
    can_compute_ = !facts().trials().empty() && facts().trials(0).result() == Trial::PASSED;
  }

  void ProbePython(const std::string& python) {
    RunPython(python, "python");
    const auto installed = facts().python().frameworks();
    const auto& mentioned = facts().launch().mentioned();
    std::vector<std::string> wanted;
    for (const std::string& name : installed) {
      if (std::count(mentioned.begin(), mentioned.end(), name) > 0) wanted.push_back(name);
    }
    if (wanted.empty()) wanted.assign(installed.begin(), installed.end());
    for (const std::string& framework : wanted) RunPython(python, framework);
  }

  // A framework tries its libraries itself.
  void ProbeLibraries() {
    const auto& programs = facts().programs();
    if (!can_compute_ || (!programs.empty() && programs[0].framework())) return;
    FindPartsBesideTheirLibraries();
    Probe("cublas");
    Probe("cudnn");
  }

  void AdoptEnvironment() {
    for (const std::string& setting : facts().launch().environment()) {
      const size_t equals = setting.find('=');
      environment_[setting.substr(0, equals)] = setting.substr(equals + 1);
    }
  }

 private:
  void RunPython(const std::string& python, const std::string& subject) {
    HelperJob job;
    job.program.clear();
    job.argv = {python, "-", subject, can_compute_ ? "compute" : "look"};
    job.input = kPythonProbe;
    Run(subject, std::move(job));
  }

  // cuDNN opens its parts and cuBLAS by name, and a probe lacks the program's run path.
  void FindPartsBesideTheirLibraries() {
    const char* inherited = std::getenv("LD_LIBRARY_PATH");
    auto& path = environment_["LD_LIBRARY_PATH"];
    if (!path) path = inherited == nullptr ? "" : inherited;
    for (const Program& program : facts().programs()) {
      for (const std::string& library : program.loaded()) {
        if (!ParseLibraryName(library)) continue;
        absl::StrAppend(&*path, path->empty() ? "" : ":", library.substr(0, library.rfind('/')));
      }
    }
  }

  HelperResult Wait(const HelperJob& job) {
    std::optional<HelperResult> result;
    const auto helper =
        Helper::Start(loop_, job, [&](HelperResult ended) { result = std::move(ended); });
    if (!helper.ok()) return {helper.status(), {}, "", "", {}};
    loop_.RunUntil([&] { return result.has_value(); });
    return *std::move(result);
  }

  void Run(const std::string& name, HelperJob job) {
    job.environment = environment_;
    job.time_limit = limit_;
    const HelperResult result = Wait(job);
    Facts found = LastFacts(result.output);
    const auto begun = std::find_if(found.mutable_trials()->begin(), found.mutable_trials()->end(),
                                    [](const Trial& one) { return one.result() == Trial::BEGUN; });
    if (begun != found.mutable_trials()->end()) {
      begun->set_result(Trial::FAILED);
      begun->set_detail("its process " + HowItEnded(result));
    } else if (!result.status.ok() || result.output.find(kFactsPrefix) == std::string::npos) {
      Unfinished& unfinished = *found.add_unfinished();
      unfinished.set_probe(name);
      unfinished.set_how(HowItEnded(result));
    }
    facts().MergeFrom(found);
  }

  EventLoop& loop_;
  const absl::Duration limit_;
  Request request_;
  std::map<std::string, std::optional<std::string>> environment_;
  bool can_compute_ = false;
};

}  // namespace

Facts GatherGpuFacts(EventLoop& loop, absl::Duration limit_per_probe) {
  Prober prober(loop, limit_per_probe, {});
  prober.ProbeGpus();
  return prober.facts();
}

Facts GatherFacts(EventLoop& loop, absl::Duration limit_per_probe, const Request& request) {
  Prober prober(loop, limit_per_probe, request);
  prober.Probe("command");
  prober.AdoptEnvironment();
  prober.Probe("load-path");
  prober.ProbeGpus();
  if (const std::string python = prober.facts().launch().python(); !python.empty()) {
    prober.ProbePython(python);
  }
  prober.Probe("kernels");
  prober.ProbeLibraries();
  prober.Probe("room");
  return prober.facts();
}

}  // namespace relight::doctor
