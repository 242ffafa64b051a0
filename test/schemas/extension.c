/* A loadable extension with what neither driver can register from JavaScript: a collation. It compares first bytes. */
#include <sqlite3ext.h>
SQLITE_EXTENSION_INIT1

static int by_initial(void *unused, int a_length, const void *a, int b_length, const void *b) {
  return (a_length ? *(const unsigned char *)a : -1) - (b_length ? *(const unsigned char *)b : -1);
}

int sqlite3_extension_init(sqlite3 *db, char **error, const sqlite3_api_routines *api) {
  SQLITE_EXTENSION_INIT2(api);
  return sqlite3_create_collation(db, "initial", SQLITE_UTF8, 0, by_initial);
}
