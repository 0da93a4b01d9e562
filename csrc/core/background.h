#pragma once

#include <functional>
#include <future>
#include <memory>

namespace torch_accel::core {

// One thread for work that takes seconds, such as building kernels. Jobs run in turn, and what they
// do shows in no counter but `kernel_builds`. They must not touch Python.
void post_to_background(std::function<void()> job);

// The future of a job that has been dropped holds an exception.
template <typename Job>
auto in_background(Job job) {
  auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Job>()>>(std::move(job));
  post_to_background([task] { (*task)(); });
  return task->get_future();
}

// Anything that is timed meanwhile shares the cores with it.
bool background_is_busy();

// Drops the waiting jobs and all later ones, and waits for the running one. A driver's compiler
// crashes if the process exits under it.
void stop_background();

// For long jobs, between their steps: throws on the background thread once it has been stopped.
void end_job_if_stopped();

}  // namespace torch_accel::core
