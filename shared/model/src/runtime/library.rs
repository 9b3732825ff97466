//! Finds and loads the ONNX Runtime shared library.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::OnceLock,
};

use ort::environment::Environment;

/// Loads `named`, or else the first library found. A process loads at most one.
pub(super) fn load(named: Option<&Path>) -> Result<(PathBuf, Environment), String> {
    static LOADED: OnceLock<Result<(PathBuf, Environment), String>> = OnceLock::new();
    LOADED.get_or_init(|| find_and_load(named)).clone()
}

fn find_and_load(named: Option<&Path>) -> Result<(PathBuf, Environment), String> {
    let mut tried = Vec::new();
    let found = match named {
        Some(path) => Some(path.to_owned()),
        None => directories().find_map(|directory| {
            tried.push(directory.display().to_string());
            library_in(&directory)
        }),
    };
    let path = found.ok_or_else(|| {
        format!("ONNX Runtime is not in {}, nor in python3's packages", tried.join(", "))
    })?;
    let builder = ort::init_from(&path).map_err(|error| error.to_string());
    let ready = builder.and_then(|builder| {
        builder.with_telemetry(false).build().map_err(|error| error.to_string())
    });
    let environment = ready
        .map_err(|cause| format!("ONNX Runtime at {} does not load ({cause})", path.display()))?;
    Ok((path, environment))
}

fn directories() -> impl Iterator<Item = PathBuf> {
    let beside =
        env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.join("lib")));
    let conda = env::var_os("CONDA_PREFIX").map(|prefix| Path::new(&prefix).join("lib"));
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let system = ["/usr/local/lib", "/usr/lib", &multiarch, "/opt/homebrew/lib"].map(PathBuf::from);
    beside.into_iter().chain(conda).chain(system).chain(std::iter::once_with(wheel).flatten())
}

/// Where python3's `onnxruntime` package keeps the library. The package is not imported.
fn wheel() -> Option<PathBuf> {
    let script = "import importlib.util as u; print(u.find_spec('onnxruntime').submodule_search_locations[0])";
    // Run from the root, so that a module in the current directory is never picked up.
    let output = Command::new("python3")
        .args(["-c", script])
        .current_dir("/")
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let package = String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?;
    Some(Path::new(package.trim()).join("capi"))
}

fn library_in(directory: &Path) -> Option<PathBuf> {
    let entries = directory.read_dir().ok()?.flatten();
    let is_library =
        |name: &str| name.starts_with("libonnxruntime.") && name.contains(env::consts::DLL_SUFFIX);
    entries
        .filter(|entry| is_library(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .max()
}
