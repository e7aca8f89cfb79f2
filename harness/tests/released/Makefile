# Makes the files that Kbuild would, so that a kernel in the cache is small enough to keep.
O := $(KBUILD_OUTPUT)
tinyconfig:
	touch $O/.config
olddefconfig modules:
bzImage:
	cd $O && mkdir -p arch/x86/boot arch/x86/include include/config scripts tools/objtool tools/bpf/resolve_btfids
	cd $O && touch arch/x86/boot/bzImage Module.symvers modules.order vmlinux tools/objtool/objtool tools/bpf/resolve_btfids/resolve_btfids
	echo image >$O/arch/x86/boot/bzImage
	echo 6.12.0 >$O/include/config/kernel.release
modules_install:
	mkdir -p $(INSTALL_MOD_PATH)/lib/modules/6.12.0
	echo module >$(INSTALL_MOD_PATH)/lib/modules/6.12.0/ib_core.ko
