//===- CheckpointRules.cpp - What a program asks of a checkpoint ----------===//

#include "Checkpoint/CheckpointRules.h"

#include "Checkpoint/JsonFile.h"

#include <charconv>
#include <filesystem>

#include <regex.h>

namespace fs = std::filesystem;
using nlohmann::json;

namespace shardc::runtime {

static std::vector<std::byte> parseHex(std::string_view text) {
  std::vector<std::byte> bytes;
  for (; text.size() >= 2; text.remove_prefix(2)) {
    uint8_t value = 0;
    std::from_chars(&text[0], &text[0] + 2, value, /*base=*/16);
    bytes.push_back(std::byte(value));
  }
  return bytes;
}

static std::vector<CheckpointRules::Setting> parseSettings(const json &list) {
  std::vector<CheckpointRules::Setting> settings;
  for (const json &setting : list) {
    std::vector<std::string> paths = setting.at("paths");
    if (paths.empty() || setting.at("values").empty())
      failMalformed("a setting in its metadata has no path or no value");
    settings.push_back({std::move(paths), setting.at("values").dump(),
                        setting.at("may_be_absent").get<bool>()});
  }
  return settings;
}

CheckpointRules::CheckpointRules(const format::Program &program) {
  // The module's own attributes hold the options, which compiling again may
  // change.
  std::string_view source = convert(program.source());
  source.remove_prefix(std::min(source.find("func.func"), source.size()));
  programId = concat(updateCrc32(0, std::as_bytes(std::span(source))));

  json metadata = json::parse(convert(program.metadata()), /*cb=*/nullptr,
                              /*allow_exceptions=*/false);
  isModel = metadata.contains("shardc.checkpoint") ||
            metadata.contains("shardc.python") ||
            metadata.contains("shardc.language_model");
  if (!metadata.contains("shardc.checkpoint"))
    return;
  try {
    const json &rules = metadata["shardc.checkpoint"];
    statesId = rules.contains("id");
    programId = rules.value("id", programId);
    json optional = rules.value("optional", json::object());
    for (const auto &[name, hex] : optional.items())
      optionalWeights[name] = parseHex(hex.get_ref<const std::string &>());
    json assembled = rules.value("assembled", json::object());
    for (const auto &[name, rule] : assembled.items()) {
      Assembly &assembly = assemblies[name];
      assembly = {rule.at("sources"), rule.at("shape"), rule.at("count"),
                  rule.at("start")};
      if (assembly.sources.empty() || assembly.count < 1 || assembly.start < 0)
        failMalformed("its metadata assembles '", name, "' from nothing");
    }
    ignoredPatterns = rules.value("ignored", ignoredPatterns);
    constants = rules.value("constants", constants);
    addedWeights = rules.value("added", addedWeights);
    config = parseSettings(rules.value("config", json::array()));
    generationConfig =
        parseSettings(rules.value("generation_config", json::array()));
  } catch (const json::exception &error) {
    failMalformed("\"shardc.checkpoint\" in its metadata: ", error.what());
  }
}

std::vector<std::string> CheckpointRules::Assembly::listSources() const {
  std::vector<std::string> names;
  for (int64_t number = 0; number < count; ++number)
    for (const std::string &source : sources)
      if (size_t star = names.emplace_back(source).find('*');
          star != std::string::npos)
        names.back().replace(star, 1, concat(number));
  return names;
}

static void check(std::span<const CheckpointRules::Setting> settings,
                  const fs::path &path) {
  if (settings.empty() || !fs::is_regular_file(path))
    return;
  const json file = readJsonObject(path, "configuration");
  for (const CheckpointRules::Setting &setting : settings) {
    auto found = std::ranges::find_if(setting.paths, [&](const auto &path) {
      return file.contains(json::json_pointer(path));
    });
    const json *value = found == setting.paths.end()
                            ? nullptr
                            : &file.at(json::json_pointer(*found));
    const json values = json::parse(setting.values);
    if (value ? std::find(values.begin(), values.end(), *value) != values.end()
              : setting.mayBeAbsent)
      continue;
    std::string name = (value ? *found : setting.paths.back()).substr(1);
    std::ranges::replace(name, '/', '.');
    failArgument("'", path.string(), "' has ",
                 value ? concat(name, " = ", value->dump()) : "no " + name,
                 ", but the program was compiled with ", values.front().dump(),
                 "; compile it from this checkpoint, or name the safetensors "
                 "file or its index to take only the weights");
  }
}

void CheckpointRules::checkSettings(const std::string &folder) const {
  fs::path modelFile = fs::path(folder) / "config.json";
  fs::path generationFile = fs::path(folder) / "generation_config.json";
  check(config, modelFile);
  // Older checkpoints have the settings for generation in config.json.
  check(generationConfig,
        fs::is_regular_file(generationFile) ? generationFile : modelFile);
}

bool CheckpointRules::isConstant(const std::string &name) const {
  return std::ranges::count(constants, name) > 0;
}

bool CheckpointRules::ignores(const std::string &name) const {
  return std::ranges::any_of(ignoredPatterns, [&](const std::string &pattern) {
    regex_t compiled;
    if (regcomp(&compiled, pattern.c_str(), REG_EXTENDED | REG_NOSUB) != 0)
      return false;
    bool matches = regexec(&compiled, name.c_str(), 0, nullptr, 0) == 0;
    regfree(&compiled);
    return matches;
  });
}

} // namespace shardc::runtime
