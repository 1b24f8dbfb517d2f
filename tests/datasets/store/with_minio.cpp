// with_minio FOLDER COMMAND...
//
// Runs the command beside a MinIO that has the folder's files as s3://bucket/, with the AWS_*
// variables that lead there. It exits as the command does.

#include <cstdio>
#include <stdexcept>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "datasets/store/minio.hpp"

int main(int count, char** arguments) try {
  if (count < 3) throw std::runtime_error("usage: with_minio FOLDER COMMAND...");
  const millrace::testing::Minio minio;
  minio.put_folder(arguments[1]);
  pid_t command = 0;
  if (posix_spawnp(&command, arguments[2], nullptr, nullptr, arguments + 2, environ) != 0) {
    throw std::runtime_error(std::string("cannot run ") + arguments[2]);
  }
  int status = 0;
  waitpid(command, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
} catch (const std::exception& error) {
  std::fprintf(stderr, "with_minio: %s\n", error.what());
  return 1;
}
