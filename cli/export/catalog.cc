#include "cli/export/catalog.h"

#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "nlohmann/json.hpp"

namespace relight {
namespace {

using Json = nlohmann::json;
using Blobs = std::map<std::string, std::string>;

// The tensors whose names begin with `name` and "/". '0' follows '/'.
auto Below(const std::string& name, Catalog& catalog) {
  return std::pair(catalog.tensors.lower_bound(name + "/"),
                   catalog.tensors.lower_bound(name + "0"));
}

void NoteModule(const Json& state_dict, Catalog& catalog) {
  for (const Json& item : state_dict.value("dict", Json::object())) {
    if (!item.is_object() || !item.contains("array")) continue;
    const std::string name = item["array"];
    catalog.modules.insert(name.substr(0, name.rfind('/')));
  }
}

// python/relight/_state/tree.py describes the tree.
void ReadTree(const Json& root, Catalog& catalog) {
  std::vector<std::pair<const Json*, bool>> left = {{&root, false}};
  while (!left.empty()) {
    const auto [tree, of_optimizer] = left.back();
    left.pop_back();
    if (tree->is_array()) {
      for (const Json& item : *tree) left.emplace_back(&item, of_optimizer);
    } else if (tree->contains("array")) {
      const auto found = catalog.tensors.find(tree->at("array"));
      if (found != catalog.tensors.end()) found->second.of_optimizer = of_optimizer;
    } else if (tree->contains("node")) {
      const std::string tag = tree->at("node");
      if (tag == "torch:module") NoteModule(tree->at("of").at(0), catalog);
      left.emplace_back(&tree->at("of"), of_optimizer || tag == "torch:optimizer" ||
                                             tag == "torch:grad_scaler" ||
                                             absl::StartsWith(tag, "class:optax."));
    } else if (tree->contains("dict")) {
      const Json& dict = tree->at("dict");
      // An optimizer's state_dict within something else, and Flax's name for Optax's state.
      for (const auto& [key, item] : dict.items()) {
        left.emplace_back(&item,
                          of_optimizer || dict.contains("param_groups") || key == "opt_state");
      }
    } else if (tree->contains("pairs")) {
      left.emplace_back(&tree->at("pairs"), of_optimizer);
    }
  }
}

void ReadDetails(const std::string& kind, const Json& details, StoredTensor& tensor) {
  if (details.is_string()) tensor.odd_dtype = details;
  if (!details.is_object()) return;
  tensor.order = details.value("order", tensor.order);
  const std::string dtype = details.value("dtype", "");
  if (!absl::StartsWith(kind, "dlpack:") || absl::StartsWith(dtype, "complex")) {
    tensor.odd_dtype = dtype;
  }
  if (details.contains("dtensor")) {
    const std::string mesh = details["dtensor"].at("mesh");
    tensor.mesh = mesh.substr(0, mesh.find_first_not_of("[], 0123456789"));
    tensor.placements = details["dtensor"].at("placements").get<std::vector<std::string>>();
  }
}

absl::Status ReadPythons(const Blobs& blobs, Catalog& catalog) {
  for (const auto& [name, bytes] : blobs) {
    try {
      const Json root = Json::parse(bytes);
      ReadTree(root.at("tree"), catalog);
      for (const Json& row : root.at("arrays")) {
        for (const Json& array : row.at(2)) {
          const auto found = catalog.tensors.find(array);  // Only rank 0 has a replicated one.
          if (found != catalog.tensors.end()) ReadDetails(row.at(0), row.at(1), found->second);
        }
      }
    } catch (const Json::exception& error) {
      return absl::DataLossError(absl::StrCat("cannot read ", Quoted(name), ": ", error.what()));
    }
  }
  const auto [own, end] = Below("relight", catalog);
  catalog.tensors.erase(own, end);
  return absl::OkStatus();
}

// Python writes NaN and Infinity, which JSON lacks. No number in a tree matters here.
std::string WithoutNonFiniteNumbers(std::string text) {
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (in_string && text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      in_string = !in_string;
    } else if (!in_string && (text[at] == 'N' || text[at] == 'I')) {
      const size_t length = text[at] == 'N' ? 3 : 8;
      text.replace(at, length, length, '1');
    }
  }
  return text;
}

// A guard has a line "0,2,3,1 NAME" for each tensor that is not contiguous.
void ReadLibTorchs(const Blobs& blobs, Catalog& catalog) {
  for (const auto& [blob, bytes] : blobs) {
    std::string_view owner = blob;
    if (!absl::ConsumeSuffix(&owner, "/guard")) continue;
    const std::string name(owner);
    const bool is_optimizer = blobs.count(name + "/learning_rates") > 0;
    for (auto [each, end] = Below(name, catalog); each != end; ++each) {
      each->second.of_optimizer |= is_optimizer;
      if (!is_optimizer) catalog.modules.insert(name);
    }
    for (const std::string_view line : absl::StrSplit(bytes, '\n', absl::SkipEmpty())) {
      const std::pair<std::string, std::string> parts =
          absl::StrSplit(line, absl::MaxSplits(' ', 1));
      const auto tensor = catalog.tensors.find(parts.second);
      if (tensor == catalog.tensors.end()) continue;
      for (const std::string_view word : absl::StrSplit(parts.first, ',')) {
        size_t dimension = 0;
        tensor->second.order.push_back(absl::SimpleAtoi(word, &dimension) ? dimension : SIZE_MAX);
      }
    }
  }
}

}  // namespace

absl::StatusOr<Catalog> ReadCatalog(RankReaders& readers,
                                    const std::map<std::string, JoinedTensor>& joined) {
  Catalog catalog;
  Blobs blobs;
  for (Reader& reader : readers) {
    for (int i = 0; i < reader.state().entries_size(); ++i) {
      const pb::Entry& entry = reader.state().entries(i);
      if (entry.kind() == pb::Entry::TENSOR) {
        StoredTensor& tensor = catalog.tensors[entry.name()];
        tensor.reader = &reader;
        tensor.index = i;
        if (joined.count(entry.name()) > 0) tensor.joined = &joined.at(entry.name());
        tensor.is_shard = IsShard(readers, entry);
      } else if (entry.kind() == pb::Entry::BLOB) {
        std::string& bytes = blobs[entry.name()] = std::string(ByteSize(entry), '\0');
        RETURN_IF_ERROR(reader.ReadEntry(i, absl::MakeSpan(bytes)));
      }
    }
  }
  catalog.from_python = blobs.erase("relight.json") > 0;
  if (catalog.from_python) {
    for (auto& [name, bytes] : blobs) bytes = WithoutNonFiniteNumbers(std::move(bytes));
    RETURN_IF_ERROR(ReadPythons(blobs, catalog));
  } else {
    ReadLibTorchs(blobs, catalog);
  }
  return catalog;
}

}  // namespace relight
