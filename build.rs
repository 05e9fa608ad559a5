fn main() {
    // Pooled sessions outlive UNINSTALL, and both servers call us after their dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
