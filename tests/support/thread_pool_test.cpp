#include "support/thread_pool.h"

#include <sched.h>

#include <barrier>
#include <mutex>
#include <thread>

#include "loader/cpu/host.h"
#include "support/error.h"
#include "support/processors.h"
#include "tests/loader/fixture.h"

namespace aotc::test {
namespace {

using support::ThreadPool;

bool coversEachItemOnce(ThreadPool& pool, int64_t count) {
  std::vector<int> visits(count);
  pool.forEach(count, [&](int64_t item) { ++visits[item]; });
  return std::ranges::count(visits, 1) == count;
}

/// Returns only if as many threads as the pool has take part.
void gatherEveryThread(ThreadPool& pool) {
  std::barrier all(pool.threads());
  pool.forEach(pool.threads(), [&](int64_t /*item*/) { all.arrive_and_wait(); });
}

/// A letter from /proc for each worker: 'S' if it sleeps.
std::string workerStates() {
  std::string states;
  for (const auto& task : fs::directory_iterator("/proc/self/task")) {
    const std::string status = readFile(task.path() / "stat");
    constexpr std::string_view kName = "(aotc-worker) ";
    if (const size_t at = status.find(kName); at != std::string::npos) {
      states += status[at + kName.size()];
    }
  }
  return states;
}

TEST(ThreadPool, CoversEachItemOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (int64_t count = 0; count < 2000; count += 1 + count / 50) {
      EXPECT_TRUE(coversEachItemOnce(pool, count)) << threads << " threads, " << count << " items";
    }
  }
}

TEST(ThreadPool, CoversMoreItemsThanFitIn32Bits) {
  ThreadPool pool(3);
  for (const int64_t count : {(int64_t{1} << 31) - 1, (int64_t{1} << 40) + 7, INT64_MAX}) {
    std::atomic<int64_t> covered = 0;
    const auto task = [](const void* closure, int64_t begin, int64_t end) {
      *static_cast<std::atomic<int64_t>*>(const_cast<void*>(closure)) += end - begin;
    };
    ThreadPool::Lease(pool).parallelFor(task, &covered, count);
    EXPECT_EQ(covered, count);
  }
}

TEST(ThreadPool, CallerGoesThroughItsShareAndThenStealsFromTheFarEnd) {
  ThreadPool pool(2);
  const auto caller = std::this_thread::get_id();
  std::atomic<int64_t> workersFirst = -1;
  std::atomic<bool> stolen = false;
  std::vector<int64_t> callers;
  pool.forEach(8, [&](int64_t item) {
    if (std::this_thread::get_id() == caller) {
      while (workersFirst < 0) std::this_thread::yield();
      callers.push_back(item);
      if (callers.size() == 6) stolen = true;
    } else if (workersFirst < 0) {
      workersFirst = item;
      while (!stolen) std::this_thread::yield();
    }
  });
  EXPECT_EQ(workersFirst, 4);
  EXPECT_THAT(callers, testing::ElementsAre(0, 1, 2, 3, 7, 6));
}

TEST(ThreadPool, CallersDoNotWaitForEachOther) {
  constexpr int kCallers = 6;
  ThreadPool pool(3);
  std::barrier allInsideALoop(kCallers);
  std::vector<std::jthread> callers(kCallers);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      pool.forEach(100, [&](int64_t item) {
        if (item == 0) allInsideALoop.arrive_and_wait();
      });
      for (int round = 0; round < 500; ++round) EXPECT_TRUE(coversEachItemOnce(pool, round));
    });
  }
}

TEST(ThreadPool, SleepsWhenIdleWakesAndEnds) {
  const auto awaitStates = [](const std::string& states) {
    for (int tries = 0; tries < 30'000 && workerStates() != states; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_EQ(workerStates(), states);
  };
  {
    ThreadPool pool(3);
    for (int round = 0; round < 3; ++round) {
      gatherEveryThread(pool);
      awaitStates("SS");
    }
  }
  awaitStates("");
}

TEST(ThreadPool, HasWorkersAgainAfterAFork) {
  auto pool = ThreadPool::shared(3);
  gatherEveryThread(*pool);
  const auto useAndDrop = [&] {
    gatherEveryThread(*pool);
    const bool covered = coversEachItemOnce(*pool, 1000);
    pool.reset();
    return covered ? 0 : 1;
  };
  EXPECT_EQ(inChild(useAndDrop), 0);
  EXPECT_EQ(useAndDrop(), 0);
}

TEST(ThreadPool, IsSharedBySize) {
  EXPECT_EQ(ThreadPool::shared(3), ThreadPool::shared(3));
  EXPECT_NE(ThreadPool::shared(3), ThreadPool::shared(2));
  EXPECT_THROW(ThreadPool::shared(-1), support::Error);
}

TEST(UsableCores, FollowTheAffinityMask) {
  const auto coresWhenPinned = [] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof(one), &one) == 0 ? support::usableCores() - 1 : 1;
  };
  EXPECT_EQ(inChild(coresWhenPinned), 0);
}

class Cgroups : public ArtifactTest {
 protected:
  void put(const fs::path& file, const std::string& text) {
    fs::create_directories((directory / file).parent_path());
    writeFile(directory / file, text);
  }
};

TEST_F(Cgroups, Version2GivesTheTightestQuotaOfAnyAncestor) {
  put("proc/self/cgroup", "0::/pod/service\n");
  put("sys/fs/cgroup/pod/service/cpu.max", "max 100000\n");
  EXPECT_EQ(support::cgroupCoreLimit(directory), std::nullopt);
  put("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  put("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(support::cgroupCoreLimit(directory), 3);
}

TEST_F(Cgroups, Version1WorksWhereOnlyTheGroupItselfIsMounted) {
  put("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(support::cgroupCoreLimit(directory), std::nullopt);
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(support::cgroupCoreLimit(directory), 2);
}

}  // namespace
}  // namespace aotc::test
