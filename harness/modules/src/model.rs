//! Builds the model's parts against a kernel's headers.

use object::{Object, ObjectSection};
use rdmalab_devices::{DeviceModel, LAYOUT_SECTION, shim};
use rdmalab_kernel::Arch;
use rdmalab_protocol::{Context, Error, LinkLayer, ModelParts, Provider, Result, series};

use crate::{files::KernelFiles, module::Module};

/// Why the model cannot run on this kernel.
pub fn refusal(provider: Provider, kernel: &KernelFiles) -> Option<&'static str> {
    let Some(model) = rdmalab_devices::model_of(provider) else {
        return Some("the lab has no model for it");
    };
    (Arch::of_config(&kernel.config) != Arch::Amd64)
        .then_some("the model is for x86-64")
        .or(model.unsuitable(series(&kernel.release).unwrap_or_default(), &kernel.config))
        .or(kernel
            .headers
            .is_none()
            .then_some("its headers are missing"))
}

/// Builds the shim and the layouts on first use. Says why if this kernel cannot have the model.
pub fn prepare(
    model: &dyn DeviceModel,
    kernel: &KernelFiles,
    link_layer: LinkLayer,
) -> Result<ModelParts> {
    let provider = model.provider();
    let cannot = |why: &str| {
        Error::CannotRun(format!(
            "kernel {} cannot run {provider} on its device model: {why}",
            kernel.release
        ))
    };
    if let Some(why) = refusal(provider, kernel) {
        return Err(cannot(why));
    }
    let tree = kernel
        .headers
        .as_ref()
        .ok_or_else(|| cannot("its headers are missing"))?;
    let header = ("rdmalab_pci.h", &*shim::header());
    let layouts =
        Module("rdmalab_layouts", &model.layout_source()).image_with(kernel, tree, header)?;
    let layouts = object::File::parse(&*layouts).or_cannot_run("cannot read the layouts")?;
    let layouts = layouts
        .section_by_name(LAYOUT_SECTION)
        .and_then(|section| section.data().ok());
    Ok(ModelParts {
        provider,
        link_layer,
        shim: Module(shim::NAME, shim::SOURCE).image_with(kernel, tree, header)?,
        layouts: layouts
            .ok_or_else(|| {
                cannot("the driver's headers do not describe the commands of its firmware")
            })?
            .into(),
    })
}
