#include "gpu_report/plan.h"

#include <algorithm>

#include "gpu_report/peak.h"
#include "gpu_report/timing.h"
#include "opencl/devices.h"
#include "testing/ops_cases.h"
#include "testing/texture_cases.h"

namespace torch_accel::gpu_report {
namespace {

using core::KernelFamily;
using core::Precision;
using core::Settings;
using core::Storage;

constexpr int64_t kSide = 224;
constexpr int64_t kQuickSide = 64;

const char* family_name(const Settings& settings) {
  return settings.kernels == KernelFamily::kCpu ? "cpu kernels" : "gpu kernels";
}

std::string format_name(const Settings& settings) {
  return core::concat(settings.storage == Storage::kImage ? "images" : "buffers", " ",
                      settings.precision == Precision::kFp16 ? "fp16" : "fp32");
}

texture::Variant variant_of(const Settings& settings) {
  return texture::variant_for(opencl::device(0).info(), settings);
}

Findings named(const char* engine, const std::set<std::string>& kernels) {
  Findings findings;
  for (const std::string& kernel : kernels) findings.push_back({engine, kernel});
  return findings;
}

// The device's default first.
std::vector<Settings> formats_of(KernelFamily family, const Abilities& device) {
  std::vector storages{Storage::kBuffer};
  if (device.has_images) {
    storages.insert(device.prefers_images ? storages.begin() : storages.end(), Storage::kImage);
  }
  std::vector<Settings> all;
  for (const Storage storage : storages) {
    for (const Precision precision : {Precision::kFp32, Precision::kFp16}) {
      Settings& settings = all.emplace_back();
      settings.kernels = family;
      settings.storage = storage;
      settings.precision = precision;
    }
  }
  return all;
}

class Planner {
 public:
  void check_texture(const Settings& settings, std::span<const testing::TextureCase> cases) {
    for (const testing::TextureCase& each : cases) {
      const auto run = [settings, &each] {
        core::set_settings(settings);
        testing::TextureRig::device().kernels.clear();
        testing::TextureRig rig(variant_of(settings), core::DiskCache(core::cache_folder()));
        each.run(rig);
        return named("texture", testing::TextureRig::device().kernels);
      };
      jobs.push_back({Job::Kind::kCheck,
                      core::concat("texture, ", family_name(settings), ", ", format_name(settings)),
                      each.name, run});
    }
  }

  void check_ops(KernelFamily family, core::Gemm gemm, std::span<const testing::OpsCase> cases) {
    Settings settings;
    settings.kernels = family;
    settings.gemm = gemm;
    const bool by_library = gemm == core::Gemm::kClblast;
    for (const testing::OpsCase& each : cases) {
      const auto run = [settings, &each] {
        core::set_settings(settings);
        testing::OpsRig rig;
        each.run(rig);
        return named("opencl", rig.kernels);
      };
      jobs.push_back({Job::Kind::kCheck,
                      core::concat("opencl, ", by_library ? "CLBlast" : family_name(settings)),
                      each.name, run});
    }
  }

  void check_family(KernelFamily family, const std::vector<Settings>& formats, bool is_quick) {
    for (const Settings& settings : formats) {
      check_texture(settings, testing::conv_cases());
      check_texture(settings, testing::light_cases());
      if (!is_quick || settings == formats.front())
        check_texture(settings, testing::function_cases());
    }
    for (const auto cases :
         {testing::elementwise_cases(), testing::product_cases(), testing::layer_cases()}) {
      check_ops(family, core::Gemm::kOwn, cases);
    }
  }

  void time_networks(const std::vector<Settings>& formats, const Options& options) {
    jobs.push_back({Job::Kind::kPeak, "timing", "peak", measure_peaks});
    for (const Network& network : networks()) {
      for (const Settings& settings : formats) {
        const auto run = [settings, &network, &options] {
          core::set_settings(settings);
          return time_network(network, options.is_quick ? kQuickSide : kSide, variant_of(settings),
                              options.tuning_seconds);
        };
        jobs.push_back({Job::Kind::kTiming, core::concat("timing, ", network.name),
                        format_name(settings), run});
      }
    }
  }

  std::vector<Job> jobs;
};

}  // namespace

std::vector<Job> plan_jobs(const Options& options, const Abilities& device) {
  const bool owns_cpu_kernels = device.is_cpu && device.can_run_cpu_kernels;
  const KernelFamily own = owns_cpu_kernels ? KernelFamily::kCpu : KernelFamily::kGpu;
  const KernelFamily other = owns_cpu_kernels ? KernelFamily::kGpu : KernelFamily::kCpu;
  std::vector<Settings> formats = formats_of(own, device);
  // The first and the last differ in both storage and precision.
  if (options.is_quick) formats = {formats.front(), formats.back()};

  Planner planner;
  planner.check_family(own, formats, options.is_quick);
  if (!options.is_quick) {
    for (const Settings& each : formats) planner.check_texture(each, testing::slow_cases());
    if (device.has_clblast) {
      planner.check_ops(own, core::Gemm::kClblast, testing::product_cases());
    }
  }
  planner.time_networks(formats, options);
  if (!options.is_quick && device.can_run_cpu_kernels)
    planner.check_family(other, formats_of(other, device), false);

  std::erase_if(planner.jobs, [&](const Job& job) {
    return std::ranges::any_of(options.only, [&](const std::string& text) {
      return core::lower(job.title()).find(text) == std::string::npos;
    });
  });
  return std::move(planner.jobs);
}

}  // namespace torch_accel::gpu_report
