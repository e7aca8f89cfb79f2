//! The built-in scenarios are embedded by a macro that cannot tell cargo to watch their folder.

fn main() {
    println!("cargo::rerun-if-changed=../../scenarios");
}
