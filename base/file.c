#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static Error *system_error(const char *path, const char *action) {
  return FAIL(errno == ENOENT ? ERR_NOT_FOUND : ERR_IO, "%s: cannot %s: %s", path, action,
              strerror(errno));
}

Error *file_read(const char *path, Text *out) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return system_error(path, "open");
  Error *error = NULL;
  char block[1 << 16];
  text_append(out, "", 0);
  while (!error) {
    ssize_t size = read(descriptor, block, sizeof block);
    if (size == 0) break;
    if (size > 0) {
      text_append(out, block, (size_t)size);
      error = error_prefix(text_status(out), "%s", path);
    } else if (errno != EINTR) {
      error = system_error(path, "read");
    }
  }
  close(descriptor);
  return error;
}

static void put_utf8(Text *out, uint32_t code) {
  int length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
  unsigned char bytes[4];
  for (int i = length - 1; i > 0; i--, code >>= 6) bytes[i] = 0x80 | (code & 0x3f);
  bytes[0] = (unsigned char)(length == 1 ? code : 0xf00U >> length | code);
  text_append(out, bytes, (size_t)length);
}

static Error *convert_utf16(Text *text, bool big_endian) {
  const unsigned char *bytes = (const unsigned char *)text->data;
  Text out = {0};
  uint32_t high = 0;
  for (size_t i = 0; i + 1 < text->size; i += 2) {
    uint32_t unit = (uint32_t)bytes[i + !big_endian] << 8 | bytes[i + big_endian];
    if (unit >> 10 == 0x36) {
      high = unit & 0x3ff;
    } else {
      put_utf8(&out, unit >> 10 == 0x37 ? 0x10000 + (high << 10 | (unit & 0x3ff)) : unit);
    }
  }
  text_free(text);
  *text = out;
  return text_status(text);
}

Error *file_normalize_text(Text *text) {
  if (text->size < 2) return NULL;
  unsigned first = (unsigned char)text->data[0], second = (unsigned char)text->data[1];
  if ((first == 0xff && second == 0xfe) || (first && !second)) {
    TRY(convert_utf16(text, false));
  } else if ((first == 0xfe && second == 0xff) || (!first && second)) {
    TRY(convert_utf16(text, true));
  }
  if (!text->size) return NULL;
  size_t kept = 0;
  for (size_t i = strncmp(text->data, "\xef\xbb\xbf", 3) ? 0 : 3; i < text->size; i++) {
    if (text->data[i] != '\r') {
      text->data[kept++] = text->data[i];
    } else if (text->data[i + 1] != '\n') {
      text->data[kept++] = '\n';
    }
  }
  text->size = kept;
  text->data[kept] = 0;
  return NULL;
}

Error *file_writer_open(FileWriter *writer, const char *path) {
  struct stat status;
  bool exists = stat(path, &status) == 0;
  bool special = exists && (!S_ISREG(status.st_mode) || !status.st_nlink);
  // Renaming onto a symbolic link would replace the link, not the file it names.
  char *target = exists && !special ? realpath(path, NULL) : strdup(path);
  *writer = (FileWriter){-1, target, NULL};
  if (!target) return errno == ENOMEM ? error_out_of_memory() : system_error(path, "create");
  char *temporary;
  if (special) {
    writer->descriptor = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
  } else if (asprintf(&temporary, "%s.%d.tmp", target, gettid()) >= 0) {
    writer->temporary_path = temporary;
    writer->descriptor = open(writer->temporary_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC,
                              exists ? status.st_mode & 0777 : 0666);
  }
  if (writer->descriptor >= 0) return NULL;
  Error *error = system_error(path, "create");
  file_writer_abandon(writer);
  return error;
}

int file_write_all(int descriptor, const void *data, size_t size) {
  sigset_t fatal, before;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  int fault = 0;
  for (size_t done = 0; done < size && !fault;) {
    ssize_t written = write(descriptor, (const char *)data + done, size - done);
    if (written >= 0) {
      done += (size_t)written;
    } else if (errno != EINTR) {
      fault = errno;
    }
  }
  if (fault == EPIPE || fault == EFBIG) sigtimedwait(&fatal, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return fault;
}

Error *file_writer_append(FileWriter *writer, const void *data, size_t size) {
  errno = file_write_all(writer->descriptor, data, size);
  return errno ? system_error(writer->path, "write") : NULL;
}

Error *file_writer_commit(FileWriter *writer) {
  Error *error = NULL;
  if (close(writer->descriptor) ||
      (writer->temporary_path && rename(writer->temporary_path, writer->path))) {
    error = system_error(writer->path, "write");
  }
  writer->descriptor = -1;
  file_writer_abandon(writer);
  return error;
}

void file_writer_abandon(FileWriter *writer) {
  if (writer->descriptor >= 0) close(writer->descriptor);
  if (writer->temporary_path) unlink(writer->temporary_path);
  free(writer->temporary_path);
  free(writer->path);
  *writer = (FileWriter){.descriptor = -1};
}

Error *file_write(const char *path, const void *data, size_t size) {
  FileWriter writer;
  TRY(file_writer_open(&writer, path));
  Error *error = file_writer_append(&writer, data, size);
  if (!error) return file_writer_commit(&writer);
  file_writer_abandon(&writer);
  return error;
}

Error *file_make_folders(const char *path) {
  char *prefix = strdup(path);
  if (!prefix) return error_out_of_memory();
  for (char *slash = prefix; *slash && (slash = strchr(slash + 1, '/'));) {
    *slash = 0;
    mkdir(prefix, 0777);  // A failure here shows in the last step.
    *slash = '/';
  }
  free(prefix);
  struct stat status;
  if (mkdir(path, 0777) == 0) return NULL;
  if (errno == EEXIST && stat(path, &status) == 0 && S_ISDIR(status.st_mode)) return NULL;
  return system_error(path, "create the folder");
}
