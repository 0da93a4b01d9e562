#include "core/fork.h"

#include <pthread.h>

#include <list>

namespace torch_accel::core {
namespace {

struct ForkState {
  std::mutex list_mutex;
  std::list<std::mutex> mutexes;
  int depth = 0;
};

ForkState& state();

void lock_all() {
  state().list_mutex.lock();
  for (auto& mutex : state().mutexes) mutex.lock();
}

void unlock_all() {
  for (auto& mutex : state().mutexes) mutex.unlock();
  state().list_mutex.unlock();
}

ForkState& state() {
  static ForkState* const instance = [] {
    pthread_atfork(lock_all, unlock_all, [] {
      ++state().depth;
      unlock_all();
    });
    return new ForkState;
  }();
  return *instance;
}

}  // namespace

int fork_depth() { return state().depth; }

std::mutex& make_fork_safe_mutex() {
  const std::scoped_lock lock(state().list_mutex);
  return state().mutexes.emplace_back();
}

}  // namespace torch_accel::core
