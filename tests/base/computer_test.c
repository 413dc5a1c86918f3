#include "base/computer.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

TestSuite(computer, .timeout = 10);

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
  (void)status, (void)kind, (void)walk;
  return remove(path);
}

// `files` has pairs of a path and its text, and then NULL. The first is the membership.
static GroupLimits limits_with(const char *const *files) {
  char root[] = "/tmp/tpusim-groups-XXXXXX", path[128];
  cr_assert_not_null(mkdtemp(root));
  for (const char *const *file = files; *file; file += 2) {
    snprintf(path, sizeof path, "%s/%s", root, file[0]);
    char *slash = strrchr(path, '/');
    *slash = 0;
    cr_assert_null(file_make_folders(path));
    *slash = '/';
    cr_assert_null(file_write(path, file[1], strlen(file[1])));
  }
  snprintf(path, sizeof path, "%s/%s", root, files[0]);
  GroupLimits limits = computer_group_limits(path, root);
  cr_assert_eq(nftw(root, remove_entry, 8, FTW_DEPTH), 0);
  return limits;
}

Test(computer, the_tightest_enclosing_group_decides) {
  GroupLimits limits = limits_with((const char *[]){
      "self", "0::/pod/job\n", "pod/memory.max", "4096\n", "pod/job/memory.max", "max\n",
      "pod/cpu.max", "max 100000\n", "pod/job/cpu.max", "250000 100000\n", NULL});
  cr_expect(limits.memory_bytes == 4096 && limits.processors == 3);
}

// There the container sees its own group at the top, under a path that it does not have.
Test(computer, the_first_version_of_groups_counts_too) {
  GroupLimits limits = limits_with(
      (const char *[]){"self", "5:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n",
                       "memory/memory.limit_in_bytes", "8192\n", "cpu,cpuacct/cpu.cfs_quota_us",
                       "50000\n", "cpu,cpuacct/cpu.cfs_period_us", "100000\n", NULL});
  cr_expect(limits.memory_bytes == 8192 && limits.processors == 1);
}

Test(computer, groups_without_limits_set_none) {
  GroupLimits limits =
      limits_with((const char *[]){"self", "odd\n0::/\n", "cpu.max", "max 100000\n",
                                   "cpu.cfs_quota_us", "-1\n", "cpu.cfs_period_us", "1\n", NULL});
  cr_expect(limits.memory_bytes == INT64_MAX && limits.processors == INT64_MAX);
}
