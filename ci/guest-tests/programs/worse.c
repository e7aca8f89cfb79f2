// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Makes a tracer worse in a known way, and then becomes that tracer. It runs only in guests.
 * Usage: worse [DEFECT]... -- TRACER...
 *
 *   hook FUNCTION EVERY BYTES   a kprobe whose program copies BYTES on each EVERY-th call
 *   lock FUNCTION BYTES         one that copies BYTES under a lock that all CPUs share
 *   nolock FUNCTION BYTES       the same copy, under a lock of each CPU's own
 *   map MIB                     a BPF map that nothing uses
 *   memory MIB                  a second process that holds memory
 *   spin BUSY_MS IDLE_MS        a second process that spins now and then
 *   read FILE IDLE_MS           a second process that keeps reading a file
 *   start MS                    CPU time before the tracer starts
 *
 * It needs no BPF library, so that it adds nothing else to the tracer's start or to its memory.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define OP(code, dst, src, off, imm) { code, dst, src, off, imm }
#define SET(dst, imm) OP(BPF_ALU64 | BPF_MOV | BPF_K, dst, 0, 0, imm)
#define COPY(dst, src) OP(BPF_ALU64 | BPF_MOV | BPF_X, dst, src, 0, 0)
#define CALC(how, dst, imm) OP(BPF_ALU64 | (how) | BPF_K, dst, 0, 0, imm)
#define WIDE(dst, kind, fd, offset) OP(BPF_LD | BPF_DW | BPF_IMM, dst, kind, 0, fd), OP(0, 0, 0, 0, offset)
#define CALL(helper) OP(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##helper)

/* The descriptor stays open in the tracer, and so keeps its object alive. */
static int kept(long fd, const char *what)
{
	if (fd < 0 || fcntl(fd, F_SETFD, 0) < 0)
		err(1, "%s", what);
	return fd;
}

static int map(enum bpf_map_type type, unsigned value_bytes, unsigned entries, unsigned flags)
{
	union bpf_attr attr = {
		.map_type = type, .key_size = 4, .value_size = value_bytes, .max_entries = entries, .map_flags = flags,
	};

	return kept(syscall(SYS_bpf, BPF_MAP_CREATE, &attr, sizeof(attr)), "make a map");
}

/* The kernel copies a hash table's new value while it holds the lock of the key's bucket. */
static int program(int every, int bytes, int is_shared)
{
	int state = map(BPF_MAP_TYPE_ARRAY, 8 + bytes, 1, 0);
	/* With a random seed, two CPUs' keys would share a bucket now and then. */
	int table = map(BPF_MAP_TYPE_HASH, bytes, 4, BPF_F_ZERO_SEED);
	struct bpf_insn code[] = {
		WIDE(6, BPF_PSEUDO_MAP_VALUE, state, 0),
		OP(BPF_LDX | BPF_MEM | BPF_DW, 1, 6, 0, 0),
		CALC(BPF_ADD, 1, 1),
		OP(BPF_STX | BPF_MEM | BPF_DW, 6, 1, 0, 0),
		CALC(BPF_MOD, 1, every),
		OP(BPF_JMP | BPF_JNE | BPF_K, 1, 0, 11, 0),
		CALL(get_smp_processor_id),
		CALC(BPF_MUL, 0, !is_shared),
		OP(BPF_STX | BPF_MEM | BPF_W, 10, 0, -4, 0),
		WIDE(1, BPF_PSEUDO_MAP_FD, table, 0),
		COPY(2, 10),
		CALC(BPF_ADD, 2, -4),
		COPY(3, 6),
		CALC(BPF_ADD, 3, 8),
		SET(4, BPF_ANY),
		CALL(map_update_elem),
		SET(0, 0),
		OP(BPF_JMP | BPF_EXIT, 0, 0, 0, 0),
	};
	union bpf_attr attr = {
		.prog_type = BPF_PROG_TYPE_KPROBE,
		.insn_cnt = sizeof(code) / sizeof(*code),
		.insns = (unsigned long)code,
		.license = (unsigned long)"GPL",
		.prog_name = "worse",
	};

	return kept(syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof(attr)), "load the program");
}

static void hook(const char *function, int program)
{
	struct perf_event_attr attr = { .size = sizeof(attr), .kprobe_func = (unsigned long)function };
	FILE *type = fopen("/sys/bus/event_source/devices/kprobe/type", "re");
	int event;

	if (!type || fscanf(type, "%u", &attr.type) != 1)
		err(1, "find the kprobe events");
	event = kept(syscall(SYS_perf_event_open, &attr, -1, 0, -1, 0), function);
	if (ioctl(event, PERF_EVENT_IOC_SET_BPF, program) < 0)
		err(1, "attach to %s", function);
}

static void spin(long milliseconds)
{
	clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);

	while (clock() < end)
		;
}

/* Returns true in a new process, which the interrupt that ends the tracer ends too. */
static int in_helper(void)
{
	pid_t pid = fork();

	if (pid < 0)
		err(1, "fork");
	return pid == 0;
}

static void read_once(const char *path)
{
	char text[64];
	int file = open(path, O_RDONLY);

	if (file < 0 || read(file, text, sizeof(text)) < 0)
		err(1, "%s", path);
	close(file);
}

/* Applies the defect that `words` start with, and returns how many of them it took. */
static int apply(char **words, int count)
{
#define IS(name, arguments) (count > (arguments) && !strcmp(words[0], name))
	if (IS("hook", 3)) {
		hook(words[1], program(atoi(words[2]), atoi(words[3]), 0));
		return 4;
	} else if (IS("lock", 2) || IS("nolock", 2)) {
		hook(words[1], program(1, atoi(words[2]), IS("lock", 2)));
		return 3;
	} else if (IS("map", 1)) {
		map(BPF_MAP_TYPE_ARRAY, 4096, atoi(words[1]) * 256, 0);
		return 2;
	} else if (IS("memory", 1)) {
		if (in_helper()) {
			if (mmap(NULL, atol(words[1]) << 20, PROT_READ | PROT_WRITE,
				 MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) == MAP_FAILED)
				err(1, "mmap");
			for (;;)
				pause();
		}
		return 2;
	} else if (IS("spin", 2) || IS("read", 2)) {
		for (int goes_on = in_helper(); goes_on; usleep(atoi(words[2]) * 1000))
			IS("spin", 2) ? spin(atol(words[1])) : read_once(words[1]);
		return 3;
	} else if (IS("start", 1)) {
		spin(atol(words[1]));
		return 2;
	}
	errx(2, "usage: worse [DEFECT]... -- TRACER...");
}

int main(int count, char **words)
{
	int next = 1;

	while (next >= count || strcmp(words[next], "--"))
		next += apply(words + next, count - next);
	if (!words[++next])
		errx(2, "no tracer follows --");
	execvp(words[next], words + next);
	err(1, "%s", words[next]);
}
