// Ranks on two hosts, which are network namespaces of this test's own with one veth pair between
// them. Nothing else can be reached from either.

#include <csignal>
#include <fstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fmt/format.h>
#include <sys/wait.h>

#include "apps/launcher.hpp"
#include "fixtures/closeness.hpp"

namespace millrace::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

const std::string adam_on_hosts = "mnist -d digits --recipe adam --val-split 23 -b 16 --hidden 256";

class TwoHosts {
 public:
  TwoHosts(const TwoHosts&) = delete;
  TwoHosts& operator=(const TwoHosts&) = delete;

 protected:
  TwoHosts() {
    if (shell("unshare --net --uts ip link add link0 type veth peer name link1").status != 0) {
      SKIP("needs ip, and the right to make network namespaces");
    }
    millrace_.write_digits("digits", 120);
    for (const std::string name : {"near", "far"}) {
      holders_.push_back(start_shell(
          fmt::format("exec unshare --net --uts sh -c 'echo {0} >/proc/sys/kernel/hostname && "
                      "ip link set lo up && touch {0} && exec sleep 3000'",
                      name)));
      wait_until([&] { return exists(millrace_ / name); });
    }
    on(0, fmt::format("ip link add link0 type veth peer name link0 netns {}", holders_[1]));
    for (const int host : {0, 1}) {
      on(host, fmt::format("ip address add 192.0.2.{}/24 dev link0", host + 1));
      on(host, "ip link set link0 up");
    }
    // In place of ssh. Its first argument is the host.
    write_text(millrace_ / "agent",
               fmt::format("#!/bin/sh\nshift\nexec {} sh -c \"$*\"\n", enter(1)));
    permissions(millrace_ / "agent", std::filesystem::perms::owner_all);

    mpirun_.wrapper = {"/usr/bin/env", "PATH=/usr/bin:/bin",       "nsenter", "--net", "--uts",
                       "--target",     std::to_string(holders_[0])};
    mpirun_.options = {"--host",
                       "near:1,192.0.2.2:2",
                       "--prtemca",
                       "plm_ssh_agent",
                       millrace_ / "agent",
                       "--prtemca",
                       "prte_if_include",
                       "link0",
                       "--mca",
                       "btl",
                       "self,tcp",
                       "--mca",
                       "btl_tcp_if_include",
                       "link0",
                       "--bind-to",
                       "none"};
  }

  ~TwoHosts() {
    for (const pid_t process : ranks_of(millrace_)) kill(process, SIGKILL);
    for (const pid_t holder : holders_) {
      kill(holder, SIGKILL);
      waitpid(holder, nullptr, 0);
    }
  }

  void on(int host, const std::string& command) const {
    const Exit exit = shell(enter(host) + " " + command);
    CAPTURE(command, exit.err);
    REQUIRE(exit.status == 0);
  }

  pid_t start_endless_run() const {
    const pid_t job = mpirun_.start({"-n 3 millrace train --devices cpu --out run --timeout 4s " +
                                     adam_on_hosts + " -e 100000 --patience 0"});
    wait_until([&] { return exists(millrace_ / "run/best.h5"); });
    return job;
  }

  void check_resumes() const {
    const std::string limit =
        " --max-steps " +
        std::to_string(std::ranges::count(millrace_.text_of("run/steps.jsonl"), '\n') + 9);
    mpirun_.train(3, "mnist" + limit, "run");
    CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("Resuming after step"));
    millrace_.train(adam_on_hosts + " -e 100000 --patience 0 --devices cpu:3" + limit, "unbroken");
    CHECK(millrace_.text_of("run/steps.jsonl") == millrace_.text_of("unbroken/steps.jsonl"));
  }

  Program millrace_;
  Launcher mpirun_{millrace_};

 private:
  std::string enter(int host) const {
    return fmt::format("nsenter --net --uts --target {}", holders_.at(host));
  }
  pid_t start_shell(const std::string& command) const {
    return tools_.spawn({"/bin/sh", "-c",
                         fmt::format("PATH=/usr/sbin:/usr/bin:/sbin:/bin; cd '{}'; {}",
                                     (millrace_ / "").string(), command)});
  }
  Exit shell(const std::string& command) const { return tools_.wait_for(start_shell(command)); }

  /// Keeps the tools' output apart from that of a run.
  Program tools_;
  std::vector<pid_t> holders_;
};

TEST_CASE_METHOD(TwoHosts, "two hosts train over TCP as one process does", "[hosts][.full]") {
  const Json expected = millrace_.train(adam_on_hosts, "one");
  const Json summary = mpirun_.train(3, adam_on_hosts, "many");
  CHECK_THAT(millrace_.text_of("stderr"), ContainsSubstring("3 ranks on 2 hosts"));
  CHECK_CLOSE(millrace_.losses("many"), millrace_.losses("one"), {.relative = 1e-5});
  CHECK(summary["test"]["accuracy"] == expected["test"]["accuracy"]);
}

TEST_CASE_METHOD(TwoHosts, "a binding is kept on a host that cannot see mpirun", "[hosts][.full]") {
  mpirun_.oversubscribes = false;
  mpirun_.options.resize(mpirun_.options.size() - 2);
  mpirun_.options[1] = "near:1,192.0.2.2:1";
  const auto twice = [](int cores) { return fmt::format("cores {0}\ncores {0}\n", cores); };
  const std::string bound = mpirun_({"-n 2 --bind-to core probe cores"}).out;
  const std::string whole = mpirun_({"-n 2 --bind-to none probe cores"}).out;
  if (whole == twice(1)) SKIP("needs two cores");
  CHECK(bound != whole);
  CHECK(mpirun_({"-n 2 probe cores"}).out == whole);
  CHECK(mpirun_({"-n 2 --map-by node:PE=1 probe cores"}).out == bound);

  // These two show in no command line.
  write_text(millrace_ / "pin.sh", R"(exec taskset -c $PMIX_RANK "$@")");
  CHECK(mpirun_({"-n 2 sh pin.sh probe cores"}).out == twice(1));
  write_text(millrace_ / ".prte/mca-params.conf", "hwloc_default_binding_policy = core\n");
  CHECK(mpirun_({"-n 2 probe cores"}).out == bound);
}

TEST_CASE_METHOD(TwoHosts, "a killed rank ends all, and the run resumes", "[hosts][.full]") {
  const pid_t job = start_endless_run();
  kill(ranks_of(millrace_).at(2), SIGKILL);
  const Exit exit = millrace_.wait_for(job);
  CHECK(exit.status != 0);
  CHECK_THAT(exit.err, ContainsSubstring("rank 2"));
  wait_until([&] { return ranks_of(millrace_).empty(); });
  check_resumes();
}

TEST_CASE_METHOD(TwoHosts, "a killed rank is named even if its peers notice first",
                 "[hosts][.full]") {
  const pid_t job = start_endless_run();
  const pid_t rank = ranks_of(millrace_).at(2);
  std::string skipped;
  pid_t daemon = 0;
  std::ifstream(fmt::format("/proc/{}/stat", rank)) >> skipped >> skipped >> skipped >> daemon;
  REQUIRE(daemon > 1);
  kill(daemon, SIGSTOP);
  kill(rank, SIGKILL);
  wait_until(
      [&] { return millrace_.text_of("stderr").find("Socket closed") != std::string::npos; });
  kill(daemon, SIGCONT);
  CHECK_THAT(millrace_.wait_for(job).err, ContainsSubstring("rank 2"));
}

TEST_CASE_METHOD(TwoHosts, "a cut link ends both sides, and the run resumes", "[hosts][.full]") {
  const pid_t job = start_endless_run();
  on(1, "ip link set link0 down");
  wait_until([&] { return ranks_of(millrace_).empty(); });
  CHECK(Json::parse(millrace_.text_of("run/summary.json"))["status"] == "failed");
  // mpirun itself waits to hear from its daemon on the other host.
  on(1, "ip link set link0 up");
  const Exit exit = millrace_.wait_for(job);
  CHECK(exit.status != 0);
  CHECK_THAT(exit.err, ContainsSubstring("rank 1 on far has not answered"));
  check_resumes();
}

}  // namespace
}  // namespace millrace::testing
