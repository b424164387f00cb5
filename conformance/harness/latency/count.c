/* A qemu plugin that counts the guest's instructions between two marks, and writes each count as a line of a file.
 * The device runner sets a mark before and after each call of a program: lseek(-1, MARK, SEEK_SET).
 * Distributions ship no qemu-plugin.h, so the few functions are declared here. Build with -DAPI_VERSION=N. */

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define MARK 0x45435453
#define NO_REGISTERS 0

struct qemu_plugin_tb;
typedef void on_translation_fn(uint64_t plugin, struct qemu_plugin_tb *block);
typedef void on_execution_fn(unsigned cpu, void *data);
typedef void on_syscall_fn(uint64_t plugin, unsigned cpu, int64_t number, uint64_t, uint64_t, uint64_t, uint64_t,
                           uint64_t, uint64_t, uint64_t, uint64_t);

size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, on_translation_fn *callback);
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *block, on_execution_fn *callback, int flags, void *data);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, on_syscall_fn *callback);

int qemu_plugin_version = API_VERSION;

static FILE *counts;
/* Each guest thread is a thread of qemu, and only the one that sets the marks is counted. */
static _Thread_local uint64_t executed;
static _Thread_local bool inside;

static void on_execution(unsigned cpu, void *length) { executed += (uintptr_t)length; }

static void on_translation(uint64_t plugin, struct qemu_plugin_tb *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, on_execution, NO_REGISTERS, (void *)qemu_plugin_tb_n_insns(block));
}

static void on_syscall(uint64_t plugin, unsigned cpu, int64_t number, uint64_t descriptor, uint64_t offset, uint64_t a3,
                       uint64_t a4, uint64_t a5, uint64_t a6, uint64_t a7, uint64_t a8) {
    if ((int32_t)descriptor != -1 || offset != MARK) return;
    if (inside) {
        fprintf(counts, "%" PRIu64 "\n", executed);
        fflush(counts); /* the process may be killed */
    }
    inside = !inside;
    executed = 0;
}

/* The one argument is out=FILE. */
int qemu_plugin_install(uint64_t plugin, const void *info, int argc, char **argv) {
    if (argc != 1 || strncmp(argv[0], "out=", 4) != 0 || !(counts = fopen(argv[0] + 4, "a"))) return -1;
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(plugin, on_syscall);
    return 0;
}
