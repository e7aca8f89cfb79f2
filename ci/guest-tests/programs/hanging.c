/* Registers memory whose page fault nobody answers, so that the verb never returns. */
#include <err.h>
#include <infiniband/verbs.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	size_t bytes = getpagesize();
	void *page = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register range = { { (unsigned long)page, bytes }, UFFDIO_REGISTER_MODE_MISSING };
	int faults = syscall(SYS_userfaultfd, 0);

	if (!pd || faults < 0 || ioctl(faults, UFFDIO_API, &api) || ioctl(faults, UFFDIO_REGISTER, &range))
		err(1, "cannot prepare");
	ibv_reg_mr(pd, page, bytes, IBV_ACCESS_LOCAL_WRITE);
	err(1, "the registration returned");
}
