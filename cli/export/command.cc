// `relight export`: a checkpoint's model as a safetensors file that needs nothing of Relight's.
#include "cli/command.h"

#include <unistd.h>

#include <memory>
#include <set>
#include <string_view>
#include <utility>

#include "CLI/CLI.hpp"
#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/address.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/fs/files.h"
#include "cli/checkpoints/messages.h"
#include "cli/export/whole_tensor.h"
#include "nlohmann/json.hpp"

namespace relight {
namespace {

constexpr char kMetadataKey[] = "__metadata__";

struct Arguments {
  std::string path;
  std::string out;
  std::string select;  // Empty for the model.
};

struct Planned {
  std::string entry;
  std::string key;
  WholeTensor form;  // Without its bytes.
};

bool IsSelected(std::string_view name, const std::string& selection) {
  return selection.empty() || name == selection || absl::StartsWith(name, selection + "/");
}

std::vector<std::string> Selected(const Catalog& catalog, const std::string& selection) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : catalog.tensors) {
    if (!tensor.of_optimizer && IsSelected(name, selection)) names.push_back(name);
  }
  return names;
}

// The first parts of the names that lie outside `selection`.
std::string Others(const Catalog& catalog, const std::string& selection) {
  constexpr size_t kMostShown = 12;
  std::set<std::string> others;
  for (const std::string& name : Selected(catalog, "")) {
    if (!IsSelected(name, selection) && others.size() < kMostShown) {
      others.insert(Quoted(name.substr(0, name.find('/'))));
    }
  }
  return absl::StrJoin(others, ", ");
}

// Empty for every tensor.
absl::StatusOr<std::string> DefaultSelection(const Catalog& catalog) {
  if (!Selected(catalog, "model").empty()) return "model";
  if (catalog.modules.empty()) return "";
  if (catalog.modules.size() == 1) return *catalog.modules.begin();
  return MisuseError(absl::StrCat(
      "the checkpoint has several models: ", Printable(absl::StrJoin(catalog.modules, ", ")),
      ". Choose one with --select NAME."));
}

std::string KeyOf(std::string_view name, const std::string& selection, const Catalog& catalog) {
  if (!selection.empty()) absl::ConsumePrefix(&name, selection + "/");
  if (!catalog.from_python) return std::string(name);
  return absl::StrReplaceAll(name, {{"/", "."}, {"%2F", "/"}, {"%25", "%"}});
}

absl::StatusOr<std::vector<Planned>> Plan(const std::vector<Catalog>& ranks,
                                          const std::string& selection) {
  std::vector<Planned> plan;
  std::set<std::string> keys = {kMetadataKey};
  for (const std::string& name : Selected(ranks[0], selection)) {
    ASSIGN_OR_RETURN(WholeTensor form, ReadWhole(ranks, name, WithBytes::kNo));
    plan.push_back({name, KeyOf(name, selection, ranks[0]), std::move(form)});
    if (!keys.insert(plan.back().key).second) {
      return absl::FailedPreconditionError(absl::StrCat(
          "cannot export ", Quoted(name), ": the name ", Quoted(plan.back().key), " is taken."));
    }
  }
  for (const Catalog& rank : ranks) {
    for (const std::string& name : Selected(rank, selection)) {
      if (ranks[0].tensors.count(name) > 0) continue;
      return absl::FailedPreconditionError(
          absl::StrCat("cannot export ", Quoted(name), ": only some ranks have it."));
    }
  }
  if (plan.empty()) {
    const std::string others = Others(ranks[0], selection);
    return MisuseError(others.empty() ? "the checkpoint has no tensor of a model."
                                      : absl::StrCat("the checkpoint has no weights under ",
                                                     Quoted(selection), ", but has ", others, "."));
  }
  // Safetensors allows no gaps. With the widest elements first, every tensor is aligned anyway.
  absl::c_stable_sort(plan, [](const Planned& a, const Planned& b) {
    return a.form.element_bytes > b.form.element_bytes;
  });
  return plan;
}

// The JSON's length, the JSON, and spaces up to a multiple of eight.
std::string Header(const std::vector<Planned>& plan) {
  nlohmann::json json = {{kMetadataKey, {{"format", "pt"}}}};  // Transformers asks for it.
  uint64_t end = 0;
  for (const Planned& tensor : plan) {
    const uint64_t begin = std::exchange(end, end + tensor.form.ByteSize());
    json[tensor.key] = {
        {"dtype", tensor.form.dtype}, {"shape", tensor.form.shape}, {"data_offsets", {begin, end}}};
  }
  std::string text = json.dump();
  text.append(-text.size() % 8, ' ');
  std::string length;
  for (int byte = 0; byte < 8; ++byte) length += static_cast<char>(text.size() >> (8 * byte));
  return length + text;
}

absl::Status CouldNotWrite(const absl::Status& status) {
  return status.ok() ? status : StorageError(status.message());
}

absl::Status Write(const std::vector<Catalog>& ranks, const std::vector<Planned>& plan,
                   const std::string& path) {
  auto file = RealFileSystem().Create(path, 0);
  RETURN_IF_ERROR(CouldNotWrite(file.status()));
  RETURN_IF_ERROR(CouldNotWrite((*file)->Append(Header(plan))));
  for (const Planned& tensor : plan) {
    ASSIGN_OR_RETURN(const WholeTensor whole, ReadWhole(ranks, tensor.entry, WithBytes::kYes));
    RETURN_IF_ERROR(CouldNotWrite((*file)->Append(whole.bytes)));
  }
  return CouldNotWrite((*file)->SyncAndClose());
}

absl::Status RefuseIfTaken(const std::string& out) {
  if (out.empty()) return MisuseError("OUT is empty. Name a file.");
  if (!RealFileSystem().Stat(out).ok()) return absl::OkStatus();
  return MisuseError(absl::StrCat(out, " exists. Remove it, or name another file."));
}

absl::Status WriteAndName(const std::vector<Catalog>& ranks, const std::vector<Planned>& plan,
                          const std::string& out) {
  FileSystem& fs = RealFileSystem();
  const std::string partial = absl::StrCat(out, ".", getpid(), ".partial");
  absl::Status status = Write(ranks, plan, partial);
  if (status.ok()) status = RefuseIfTaken(out);
  if (status.ok()) status = CouldNotWrite(fs.Rename(partial, out));
  if (status.ok()) return CouldNotWrite(fs.SyncDir(ParentOf(out)));
  fs.Remove(partial).IgnoreError();
  return status;
}

absl::Status Export(const Arguments& arguments) {
  const auto& [path, given_out, select] = arguments;
  const std::string out = AsLocalPath(given_out);
  std::string selection(absl::StripSuffix(select, "/"));
  RETURN_IF_ERROR(RefuseIfTaken(out));
  ASSIGN_OR_RETURN(std::vector<RankReaders> readers, OpenNewestVerified(path));
  const std::map<std::string, JoinedTensor> joined = JoinShards(readers);
  std::vector<Catalog> ranks;
  for (RankReaders& rank : readers) {
    ASSIGN_OR_RETURN(ranks.emplace_back(), ReadCatalog(rank, joined));
  }
  if (selection.empty()) {
    ASSIGN_OR_RETURN(selection, DefaultSelection(ranks[0]));
  }
  ASSIGN_OR_RETURN(const std::vector<Planned> plan, Plan(ranks, selection));
  RETURN_IF_ERROR(WriteAndName(ranks, plan, out));

  WarnIfLeftEarly(readers[0][0].state());
  const std::string others = Others(ranks[0], selection);
  Say("wrote ", selection.empty() ? "every tensor" : Quoted(selection), " of step ",
      readers[0][0].state().id().step(), " to ", out, ".",
      others.empty() ? "" : absl::StrCat(" --select can also name ", others, "."));
  return absl::OkStatus();
}

const Command kExport(75, [](CLI::App& app, int& exit_code) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand("export", "Write the model as a plain safetensors file");
  command->footer("Example: relight export runs/gpt model.safetensors");
  command->add_option("PATH", arguments->path, kPathHelp)->required();
  command->add_option("OUT", arguments->out, "The file to write, which must not exist")->required();
  command->add_option("--select", arguments->select, "What to write instead of the model, as 'ema'")
      ->type_name("NAME");
  command->callback([arguments, &exit_code] {
    if (const absl::Status status = Export(*arguments); !status.ok()) exit_code = Complain(status);
  });
});

}  // namespace
}  // namespace relight
