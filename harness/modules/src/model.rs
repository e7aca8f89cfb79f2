//! Builds the model's parts against a kernel's headers.

use object::{Object, ObjectSection};
use rdmalab_firmware::{LAYOUT_SECTION, layout_source, shim};
use rdmalab_kernel::Arch;
use rdmalab_protocol::{Context, Error, LinkLayer, ModelParts, Result, series};

use crate::{files::KernelFiles, module::Module};

/// Why the model cannot run on this kernel.
pub fn refusal(kernel: &KernelFiles) -> Option<&'static str> {
    if Arch::of_config(&kernel.config) != Arch::Amd64 {
        Some("the model is for x86-64")
    } else if series(&kernel.release) < Some((6, 1)) {
        Some("the model needs Linux 6.1 or later")
    } else if !kernel
        .config
        .lines()
        .any(|line| line == "CONFIG_MLX5_INFINIBAND=m")
    {
        Some("it has no mlx5_ib module; take --flavour mlx5 or --kernel debian:bookworm/6.12")
    } else {
        kernel
            .headers
            .is_none()
            .then_some("its headers are missing")
    }
}

/// Builds them on first use. Says why if this kernel cannot have the model.
pub fn prepare(kernel: &KernelFiles, link_layer: LinkLayer) -> Result<ModelParts> {
    let cannot = |why: &str| {
        Error::CannotRun(format!(
            "kernel {} cannot run mlx5 on the firmware model: {why}",
            kernel.release
        ))
    };
    if let Some(why) = refusal(kernel) {
        return Err(cannot(why));
    }
    let tree = kernel
        .headers
        .as_ref()
        .ok_or_else(|| cannot("its headers are missing"))?;
    let header = ("rdmalab_pci.h", &*shim::header());
    let layouts = Module("rdmalab_layouts", &layout_source()).image_with(kernel, tree, header)?;
    let layouts = object::File::parse(&*layouts).or_cannot_run("read the layouts")?;
    let layouts = layouts
        .section_by_name(LAYOUT_SECTION)
        .and_then(|section| section.data().ok());
    Ok(ModelParts {
        link_layer,
        shim: Module(shim::NAME, shim::SOURCE).image_with(kernel, tree, header)?,
        layouts: layouts
            .ok_or_else(|| cannot("its headers gave no layouts"))?
            .into(),
    })
}
/// For the kernel of a guest that has the model.
pub fn kernel_arguments() -> [String; 2] {
    // The default profile fills the key cache with thousands of keys as the driver starts.
    [shim::kernel_argument(), "mlx5_core.prof_sel=0".into()]
}
