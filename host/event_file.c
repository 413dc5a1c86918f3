#include "host/event_file.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"

// A record is its length, the length's checksum, its bytes and their checksum.
enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 4, HEADER_BYTES = LENGTH_BYTES + CHECKSUM_BYTES };

struct EventFile {
  pthread_mutex_t mutex;
  Text path;
  int descriptor;
  off_t size;
  Error *failure;
  uint32_t crc_table[256];
};

// CRC-32C, which zlib lacks.
static void fill_crc_table(uint32_t *table) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    table[byte] = crc;
  }
}

static void put_checksum_after(const EventFile *file, uint8_t *bytes, size_t size) {
  uint32_t crc = UINT32_MAX;
  for (size_t i = 0; i < size; i++) crc = file->crc_table[(crc ^ bytes[i]) & 0xff] ^ crc >> 8;
  crc = ~crc;
  uint32_t masked = (crc >> 15 | crc << 17) + 0xa282ead8;
  memcpy(bytes + size, &masked, CHECKSUM_BYTES);
}

static Error *write_whole(EventFile *file, const uint8_t *bytes, size_t size) {
  int cause = file_write_all(file->descriptor, bytes, size);
  if (!cause) {
    file->size += (off_t)size;
    return NULL;
  }
  bool is_torn = ftruncate(file->descriptor, file->size) != 0;
  return FAIL(ERR_IO, "cannot write a summary to %s: %s%s", file->path.data, strerror(cause),
              is_torn ? " (its last record is incomplete)" : "");
}

static Error *append_event(EventFile *file, Board__Event *event) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  event->wall_time = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
  uint64_t length = board__event__get_packed_size(event);
  size_t size = HEADER_BYTES + length + CHECKSUM_BYTES;
  uint8_t *record = malloc(size);
  if (!record) return error_out_of_memory();
  memcpy(record, &length, LENGTH_BYTES);
  put_checksum_after(file, record, LENGTH_BYTES);
  board__event__pack(event, record + HEADER_BYTES);
  put_checksum_after(file, record + HEADER_BYTES, length);
  pthread_mutex_lock(&file->mutex);
  Error *error = write_whole(file, record, size);
  if (error && !file->failure) file->failure = error_copy(error);
  pthread_mutex_unlock(&file->mutex);
  free(record);
  return error;
}

static Error *open_new(EventFile *file, const char *folder) {
  TRY(file_make_folders(folder));
  for (int attempt = 0;; attempt++) {
    file->path.size = 0;
    text_printf(&file->path, "%s/events.out.tfevents.%lld.tpusim.%d.%d.v2", folder,
                (long long)time(NULL), (int)getpid(), attempt);
    TRY(text_status(&file->path));
    file->descriptor =
        open(file->path.data, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->descriptor >= 0) return NULL;
    if (errno != EEXIST) {
      return FAIL(ERR_IO, "cannot create %s: %s", file->path.data, strerror(errno));
    }
  }
}

Error *event_file_create(const char *folder, EventFile **out_file) {
  EventFile *file = malloc(sizeof *file);
  if (!file) return error_out_of_memory();
  *file = (EventFile){.mutex = PTHREAD_MUTEX_INITIALIZER, .descriptor = -1};
  fill_crc_table(file->crc_table);
  Board__Event header = BOARD__EVENT__INIT;
  header.file_version = "brain.Event:2";
  Error *error = open_new(file, folder);
  if (!error) error = append_event(file, &header);
  if (error) {
    if (file->descriptor >= 0) unlink(file->path.data);
    event_file_destroy(file);
    return error;
  }
  *out_file = file;
  return NULL;
}

void event_file_destroy(EventFile *file) {
  if (!file) return;
  if (file->descriptor >= 0) close(file->descriptor);
  text_free(&file->path);
  error_free(file->failure);
  free(file);
}

Error *event_file_append(EventFile *file, int64_t step, Board__Summary *summary) {
  Board__Event event = BOARD__EVENT__INIT;
  event.has_step = true;
  event.step = step;
  event.summary = summary;
  return append_event(file, &event);
}

Error *event_file_status(EventFile *file) {
  pthread_mutex_lock(&file->mutex);
  Error *error = error_copy(file->failure);
  pthread_mutex_unlock(&file->mutex);
  return error;
}
