#include "recovery/classify/cues.h"

#include "absl/strings/ascii.h"
#include "recovery/classify/signatures.h"

namespace relight::classify {

// The HTTP statuses that the same request will get again.
#define HTTP_REFUSED "(?:40[1-79]|41[0-7]|422|451|50[15])"

std::string_view CuePattern(Cue cue) {
  switch (cue) {
    case kHarmless:
      return R"(caller indicates that this is not a failure|Unable to register cu\w+ factory|)"
             R"(\bwandb: (?:[^E]|E[^R]|.*retry)|NCCL INFO [^\]]*$|driver shutting down|cudartUnloading|)"
             R"(CUDA_ERROR_DEINITIALIZED|Sending process \d+ closing signal|)"
             R"(pip's dependency resolver|ERROR: ld\.so: object|Error: +\d+\.\d+(?:$|[ ,%e])|)"
             R"('MessageFactory' object has no attribute|thrown while requesting)";
    case kHint:
      return R"(Search for .cuda|Compile with .TORCH_USE_CUDA_DSA|\[Hint: Please search|)"
             R"(\bif (?:you|this) (?:see|get|hit|encounter|experience|run into|causes|are \w+ing)|)"
             R"(\b(?:try|consider|by|or|recommend|suggest) (?:reducing|decreasing|lowering|retrying)|)"
             R"(\bto (?:avoid|prevent|work around) |\b(?:may|might|can|could) (?:cause|lead to|result in) |)"
             R"(\bin case of |some potential root causes|could be caused by a segm)";
    case kSource:
      return R"(^(?-i)(?:-*> *)?(?:\d+[ |\x80-\xff]+)?(?:raise [\w.]+(?:\(|$| from )|except [\w.(]|)"
             R"(assert [\w(]|(?:el)?if .* in (?:str|repr)\(|print\(|warnings\.warn\(|)"
             R"(logg(?:er|ing)\.\w+\(|throw std::))";
    case kFrame:
      return R"(File "[^"]*", line \d+, in \S+$)";
    case kTraceback:
      return R"(Traceback \(most recent call last\))";
    case kWarning:
      return R"((?-i)Warning(?::|\])|\bWARNING\b|\[warning\]|\bwarning: |\[WARN\]|)"
             R"(\bW (?:tensorflow|external)/|\bW\d{4} .*(?:\.cc|\.cpp|\.py):\d+\] .*(?i:error|failed|memory|traceback|exception))";
    case kInfo:
      return R"((?-i)[\[ ]INFO[\]: ]|^INFO[: ]|\bDEBUG\b|\bI (?:tensorflow|external)/)";
    case kSerious:
      return "OP_REQUIRES failed|: F (?:tensorflow|external)/|death signal|exits with return "
             "code|exitcode|killed by signal";
    case kException:
      return R"((?-i)\w\.?(?:Error|Exception)(?::|$))";
    case kUncaught:
      return R"(^(?-i)[\w.]+(?:Error|Exception)(?:: |:?$))";
    case kRefused:  // aiohttp also gives 400 to an answer that is cut short.
      return R"(\b(?:400|)" HTTP_REFUSED
             R"()[ :,]+(?:(?:Client|Server) Error|Bad Request|Not Found|)"
             R"(Not Implemented|Proxy Auth)|(?:HTTP Error|(?:returned|Response) ?error|status|status.code)[ :=(]+400\b|)"
             R"((?:error|status|code|response|returned|\bHTTP(?:/[\d.]+)?)[ :=(\['"]+)" HTTP_REFUSED
             R"((?:$|[^\w.]|\.$|\. )|(?-i:[ '"(](?:Unauthori[sz]ed|Forbidden)\b)|Access ?Denied|)"
             R"(too many )" HTTP_REFUSED
             R"( error|(?:GatedRepo|RepositoryNotFound|RevisionNotFound)Error|)"
             R"(certificate.verify.failed|Offline ?Mode|outgoing traffic has been disabled)";
    case kBug:  // Libraries turn a failed transfer into a KeyError or a ValueError on purpose.
      return R"(^(?-i)(?:Name|UnboundLocal|Attribute|Type|Index|ZeroDivision|Recursion|Syntax|)"
             R"(Indentation|Import|ModuleNotFound)Error(?::|$))";
    case kLocalWait:
      return R"((?:concurrent/futures/_base|multiprocess\w*/pool)\.py", line \d+, in (?:result|as_completed|get|next)$)";
    case kLocalPipe:
      return R"(multiprocess\w*/(?:connection|resource_sharer|reductions?|managers)\.py)";
    case kShared:
      return R"(SemLock|_share_f\w+_cpu|_new_shared|shm_open|multiprocessing/(?:synchronize|shared_memory|heap))";
    case kRetry:
      return R"(\bretrying\b|\bwill (?:retry|try again)|\btrying again|\bretry \d|\bskipping (?:\w+ )?(?:batch|step|sample|iteration)|)"
             R"(\b(?:reducing|halving|decreasing|lowering|trying) (?:the )?batch.size|\bfalling back|)"
             R"(attempting to recover|trying to resume|\bcontinuing\b|\brecovered\b)";
    case kChain:
      return "During handling of the above exception|exception was the direct cause";
    case kIgnored:
      return R"(Exception ignored (?:in|on|while)|Error in atexit|--- Logging error ---)";
    case kMangled:
      return R"(\\"|\\[nr][^"]|\\_|\[(?:0|39)m)";
    default:
      return "^relight: ";
  }
}

#undef HTTP_REFUSED

std::string_view WithoutPrefixes(std::string_view line) {
  static const RE2* const kPrefix =
      new RE2(R"((?:[ >`*|\x80-\xff])"              // Quoting, boxes, a stray mark.
              R"(|\[[^\]]{0,60}\](?:<std\w+>)?:?)"  // [rank0]:, [1,0]<stderr>:
              R"(|\([^)]*pid=[^)]*\))"              // Ray
              R"(|\d{4}[-/]\d\d[-/]\d\d[T ]?)"      // A date,
              R"(|\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?(?::| -)?)"  // a time,
              R"(|[a-z]{3} +\d+ [\d:]{8} (?:\S+ \S+\[\d+\]:)?)"  // and both from syslog.
              R"(|\d+\.\d+s? |std(?:out|err)(?: F |:))"          // Seconds; container runtimes.
              R"(|(?:rank ?|[a-z][\w.-]*)?\d+(?:\.\d+){0,3}: )"  // srun --label, pdsh
              R"(|[\w.-]+ +\| )*)",                              // Compose
              PatternOptions());
  RE2::Consume(&line, *kPrefix);
  return absl::StripTrailingAsciiWhitespace(line);
}

Progress ProgressIn(std::string_view line) {
  static const RE2* const kBar =
      new RE2(R"((\d+)/\d+ (?:\[[\d=>.]|\xe2)|\b(\d+)it \[)", PatternOptions());
  static const RE2* const kStep =
      new RE2(R"((?:\b|_)(?:step|iter|iteration|batch|update|epoch)s?['"]?[ :=#\[(]+(\d[\d.]*)|)"
              R"(loss['"]?[ :=]+(\d[\d.]*))",
              PatternOptions());
  std::string_view first;
  std::string_view second;
  if (RE2::PartialMatch(line, *kBar, &first, &second))
    return {first.empty() ? second : first, true};
  if (!RE2::PartialMatch(line, *kStep, &first, &second)) return {};
  // An epoch's number stays the same for many steps, so what follows it is part of the step.
  return {line.substr((first.empty() ? second : first).data() - line.data(), 32), false};
}

bool SaysFinished(std::string_view line) {
  static const RE2* const kFinished =
      new RE2(R"(training (?:is |has )?(?:complete|finished|done)|(?:finished|done) training|)"
              R"(Trainer.fit. stopped|train_runtime|(?:^|[\]:>] )(?:all )?(?:done|finished)[.!]?$)",
              PatternOptions());
  return RE2::PartialMatch(line, *kFinished);
}

}  // namespace relight::classify
