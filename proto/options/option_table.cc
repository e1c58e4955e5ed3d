#include "proto/options/options.h"

namespace relight {
namespace {

constexpr std::string_view kRun = "The run";
constexpr std::string_view kFailures = "Failures";
constexpr std::string_view kStopping = "Stopping";
constexpr std::string_view kScripts = "Scripts with checkpoints of their own";
constexpr std::string_view kSaving = "Saving, in programs that use the library";
constexpr double kMostCount = 1e9;
constexpr double kMostSeconds = 1e9;

constexpr OptionSpec kOptions[] = {
    {"dir", "DIR", kRun, "The run directory. Default: the program's own, or .relight/NAME-HASH"},
    {"mirror", "DIR", kRun, "Copy checkpoints here too, or to s3://..., and resume from there"},
    {"fresh", "", kRun, "Set the old state aside and start over"},
    {"resume-step", "STEP", kRun, "Resume from this step's checkpoint, abandoning later ones"},
    {"allow-partial", "", kRun, "Load a checkpoint whose entries differ from the trainer's"},
    {"allow-changes", "", kRun, "Go on with the run although the program or its settings changed"},
    {"lightning", "", kRun, "Exit 78 if an unedited script's Trainer cannot be protected"},
    {"no-callback", "", kRun, "Leave an unedited script's Trainer alone"},
    {"on-event", "CMD", kRun, "Run this shell command for each event, with its JSON on stdin"},

    {"max-restarts", "N", kFailures, "Restart at most N times. Default: while there is progress", 0,
     kMostCount},
    {"hang-timeout", "SECONDS", kFailures,
     "A step, or a script's silence, this long is a hang; 0 for never", 0, kMostSeconds},
    {"skip-budget", "N", kFailures, "Skip at most N steps that fault every time", 0, kMostCount},
    {"standby", "", kFailures, "Keep a second worker ready to take over"},
    {"diagnose", "", kFailures, "Run once, saving nothing, and name the kernel that faults"},
    {"audit", "PERCENT", kFailures, "Run this share of the steps twice, and compare the bits", 0,
     100},
    {"inject", "KIND@STEP,...", kFailures, "Cause real faults, as a drill"},

    {"grace", "SECONDS", kStopping, "How long a stop signal leaves for saving. Default: 25", 0.1,
     kMostSeconds},
    {"time-limit", "SECONDS", kStopping, "Save and exit 75 before this much time has passed", 0,
     kMostSeconds},
    {"stop-at-step", "STEP", kStopping, "Save and exit 75 at this step"},

    {"checkpoints", "GLOB", kScripts, "The files or folders that the script saves"},
    {"resume-args", "ARGS", kScripts,
     "Added to the command to resume; {latest} is the newest file"},

    {"checkpoint-every", "STEPS", kSaving, "Write a checkpoint every so many steps"},
    {"checkpoint-seconds", "SECONDS", kSaving, "Write a checkpoint this often", 0, kMostSeconds},
    {"snapshot-every", "STEPS", kSaving, "Take a snapshot in memory every so many steps"},
    {"host-seconds", "SECONDS", kSaving, "Copy a snapshot to host memory this often", 0,
     kMostSeconds},
    {"overhead-percent", "PERCENT", kSaving,
     "The share of training time that Relight may take. Default: 1", 0.001, 100},
    {"device-slots", "N", kSaving, "Keep at most N snapshots in GPU memory", 0, 8},
    {"host-slots", "N", kSaving, "Keep at most N snapshots in host memory", 0, 8},
    {"keep-last", "N", kSaving, "Keep the newest N checkpoints. Default: 3", 1, kMostCount},
    {"keep-every", "STEPS", kSaving, "Keep for good each checkpoint at a multiple of this step"},
    {"keep-best", "NAME:min|max", kSaving, "Keep the checkpoint with the best value of a metric"},
};

}  // namespace

absl::Span<const OptionSpec> OptionTable() { return kOptions; }

}  // namespace relight
