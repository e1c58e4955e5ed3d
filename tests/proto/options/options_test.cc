#include "proto/options/options.h"

#include "base/error.h"
#include "proto/options/injections.h"
#include "tests/support/testing.h"

namespace relight {
namespace {

TEST(Options, FlagsBeatTheEnvironmentWhichBeatsTheCode) {
  const pb::Options options =
      test::Must(ResolveOptions({{{"grace", "1m30s"}},
                                 {{"grace", "2"}, {"keep-last", "5"}},
                                 {{"grace", "3"}, {"keep_last", "6"}, {"dir", "./runs//a/"}}},
                                "/home"));
  EXPECT_EQ(options.grace(), 90);
  EXPECT_EQ(options.keep_last(), 5);
  EXPECT_EQ(options.dir(), "/home/runs/a");
  EXPECT_EQ(options.overhead_percent(), 1);
}

TEST(Options, TheTableNamesEveryField) {
  ASSERT_EQ(OptionTable().size(), pb::Options::descriptor()->field_count());
  for (const OptionSpec& spec : OptionTable()) {
    const std::string value = spec.name == "inject"      ? "nan@1"
                              : spec.name == "keep-best" ? "a:min"
                                                         : "1";
    EXPECT_OK(ResolveOptions({{{std::string(spec.name), value}}, {}, {}}, "/")) << spec.name;
  }
}

absl::StatusOr<pb::Options> Resolve(const char* name, const char* text) {
  return ResolveOptions({{}, {{name, text}}, {}}, "/");
}

TEST(Options, TimesAreReadAsPeopleTypeThem) {
  const std::pair<const char*, double> times[] = {
      {"1e3", 1000},      {"10min", 600},           {" 10 Minutes\r", 600},
      {"1d", 86400},      {"1.5h", 5400},           {"1h 30m", 5400},
      {"1h30m15s", 5415}, {"500ms", 0.5},           {"1 hour, 5 sec", 3605},
      {"1w", 604800},     {"4:00:00", 14400},       {"48:30:01", 174601},
      {"1-12", 129600},   {"1-00:30", 88200},       {"2-01:00:05", 176405},
      {"0:00:01.5", 1.5}, {"1 day, 2:00:00", 93600}};
  for (const auto& [text, seconds] : times) {
    EXPECT_EQ(test::Must(Resolve("time-limit", text)).time_limit(), seconds) << text;
  }
  for (const char* text : {"", "4:00", "1h30", "1,5h", "1,500", "-5m", "1h-5m", "1mo", "h",
                           "1:99:00", "1:2:3:4", "1-", "::", "1h 4:00", "infh", "1e-3h5"}) {
    EXPECT_EQ(ErrorKindOf(Resolve("time-limit", text).status()), ErrorKind::kMisuse) << text;
  }
  EXPECT_CONTAINS(Resolve("grace", "4:30").status().message(), "4h30m or 4m30s");
  EXPECT_CONTAINS(Resolve("checkpoint-every", "10min").status().message(), "For a time");
}

TEST(Options, NumbersAndWordsAreReadAsPeopleTypeThem) {
  for (const char* text : {"1500", "1.5e3", "1500.0", "1500.000000", "1_500", "1.5K", "+1500 "}) {
    EXPECT_EQ(test::Must(Resolve("keep-every", text)).keep_every(), 1500) << text;
  }
  for (const char* text : {"", "k", "1.5", "1.000", "1,000", "10m", "1e-3", "1e30", "inf", "nan"}) {
    EXPECT_EQ(ErrorKindOf(Resolve("keep-every", text).status()), ErrorKind::kMisuse) << text;
  }
  EXPECT_EQ(test::Must(Resolve("overhead-percent", "2.5%")).overhead_percent(), 2.5);
  EXPECT_TRUE(test::Must(Resolve("standby", "True\r")).standby());
  EXPECT_EQ(test::Must(Resolve("keep-best", "val:Loss: MIN")).keep_best(), "val:Loss:min");
  EXPECT_FALSE(Resolve("keep-best", "min").ok());
  EXPECT_EQ(test::Must(ParseInjections("nan@1e3"))[0].step(), 1000);
}

TEST(Options, AMistakeIsNamedAsItWasSpelled) {
  const std::pair<SettingLayers, const char*> cases[] = {
      {{{{"max-restarts", "-1"}}, {}, {}}, "--max-restarts cannot be '-1': it must be at least 0"},
      {{{}, {{"grace", "nan"}}, {}}, "RELIGHT_GRACE cannot be 'nan'"},
      {{{}, {{"time-limit", "inf"}}, {}}, "it must be at most"},
      {{{}, {}, {{"keep-lats", "2"}}}, "Did you mean keep-last?"},
      {{{{"keep-best", "loss"}}, {}, {}}, "NAME:min or NAME:max"},
      {{{{"inject", "fire@3"}}, {}, {}}, "has no known kind"},
      {{{{"fresh", "1"}, {"resume-step", "3"}}, {}, {}}, "Give only one"},
      {{{{"dir", "a"}, {"mirror", "./a/"}}, {}, {}}, "Mirror to another folder"},
  };
  for (const auto& [layers, message] : cases) {
    const absl::Status status = ResolveOptions(layers, "/").status();
    EXPECT_EQ(ErrorKindOf(status), ErrorKind::kMisuse);
    EXPECT_CONTAINS(status.message(), message);
  }
}

TEST(Options, OnlyAMirrorIsAnAddressAndThatHoldsNoCredentials) {
  const auto resolve = [](const char* name, const char* text) {
    return ResolveOptions({{{name, text}}, {}, {}}, "/work");
  };
  for (const char* text : {"s3://b", "gs://b/run", "gdrive:gpt", "me@host:/runs", ":s3:b/run"}) {
    EXPECT_EQ(resolve("mirror", text)->mirror(), text);
    EXPECT_EQ(ErrorKindOf(resolve("dir", text).status()), ErrorKind::kMisuse) << text;
  }
  for (const std::string folder : {"lr=1,bs=2/a:b", "gpt,lr=1/2026-03-01T12:30:00"})
    EXPECT_EQ(resolve("mirror", folder.c_str())->mirror(), "/work/" + folder);
  EXPECT_EQ(resolve("mirror", "s3://b//./run/")->mirror(), "s3://b/run");
  for (const char* text :
       {":s3,secret_access_key=hush:b/run", "s3://id:hush/x@b/run", "https://host/b?sig=hush",
        "r2,token='a:hush':b", "r2,key=a/hush:b", "r2,env_auth,key='/12:30/hush':b"}) {
    const absl::Status status = resolve("mirror", text).status();
    EXPECT_EQ(ErrorKindOf(status), ErrorKind::kMisuse) << text;
    EXPECT_EQ(status.message().find("hush"), std::string::npos) << text;
  }
}

TEST(Options, OnlyTheNameOfALocalFolderBecomesOne) {
  for (const char* name : {"dir", "mirror"}) {
    for (const char* text : {"", " ", "--", "~", "~/runs", "~me/runs", "/work/~/runs", "s3://",
                             "$SCRATCH/run", "/work/s3:/b/run", "gdrive:", "gs://b/../run"}) {
      const std::string variable = VariableName(name) + "=" + text;
      const char* environment[] = {variable.c_str(), nullptr};
      std::vector<std::string> warnings;
      const Settings given = {{name, text}};
      for (const SettingLayers& layers :
           {SettingLayers{given, {}, {}}, SettingLayers{{}, {}, given},
            SettingLayers{{}, SettingsFromEnvironment(environment, warnings), {}}}) {
        EXPECT_EQ(ErrorKindOf(ResolveOptions(layers, "/").status()), ErrorKind::kMisuse)
            << variable;
      }
    }
    for (const char* text : {"runs/12:30:00", "2026-03-01T12:30", "./lr:0.1", "/lr:0.1", "old~"}) {
      EXPECT_OK(ResolveOptions({{{name, text}}, {}, {}}, "/")) << text;
    }
  }
  EXPECT_EQ(ResolveOptions({{{"mirror", "/dev/null"}}, {}, {{"mirror", "m"}}}, "/")->mirror(), "");
}

TEST(Options, OnlyAMistypedVariableGetsAWarning) {
  const char* environment[] = {"RELIGHT_STANDBY=1",  "RELIGHT_MAX_RESTART=2", "RELIGHT_ATTEMPT=1",
                               "RELIGHT_SOCKET=abc", "RELIGHT_GRACE=",        nullptr};
  std::vector<std::string> warnings;
  EXPECT_EQ(SettingsFromEnvironment(environment, warnings), (Settings{{"standby", "1"}}));
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_CONTAINS(warnings[0], "Did you mean RELIGHT_MAX_RESTARTS?");
}

TEST(Injections, AreReadWithTheirMarks) {
  const auto injections = test::Must(ParseInjections("illegal_address@120, hang@300!,segv@7:0"));
  ASSERT_EQ(injections.size(), 3);
  EXPECT_FALSE(injections[0].every_time());
  EXPECT_TRUE(injections[1].every_time());
  EXPECT_EQ(injections[2].step(), 7);
  for (const char* bad : {"segv", "segv@", "segv@-1", "@3", "segv@3:-1"}) {
    EXPECT_FALSE(ParseInjections(bad).ok()) << bad;
  }
}

}  // namespace
}  // namespace relight
