//! Tells the user's own scripts from packages, and from the native code that an interpreter has loaded.

use crate::model::Model;
use crate::model::program::code::Function;
use crate::model::program::file_name;
use crate::model::program::scripts::{is_generated, is_interpreter, package_of};
use heapline_proto::Language;

pub(super) struct Scripts<'a> {
    model: &'a Model,
    /// Some script lies in no package.
    has_own_file: bool,
    /// If none but a launcher does, the installed packages that were run as the program.
    programs: Vec<&'a str>,
    /// The folder of the libraries that came with the interpreter, if that is the program.
    libraries: Option<String>,
}

impl<'a> Scripts<'a> {
    pub fn of(model: &'a Model) -> Self {
        let code = &model.code;
        let scripts = (code.functions.iter())
            .filter(|function| function.language.is_some() && function.file != 0);
        let mut files = Vec::from_iter(scripts.map(|function| function.file));
        files.sort_unstable();
        files.dedup();
        let files = || files.iter().map(|&file| code.text(file));
        let loose = || files().filter(|file| package_of(file).is_none() && !is_generated(file));
        let is_launcher =
            |file: &str| !file_name(file).contains('.') && file.rsplit('/').nth(1) == Some("bin");
        let is_program = |file: &&str| {
            let launches =
                |launcher| Some(&*file_name(launcher).replace('-', "_")) == package_of(file);
            file_name(file) == "__main__.py" || loose().any(launches)
        };
        let is_installed = loose().all(is_launcher);
        let programs = files().filter(|_| is_installed).filter(is_program);
        let mut programs = Vec::from_iter(programs.filter_map(package_of));
        programs.dedup();
        let mut modules = model.tables.modules.iter().map(|module| &module.path);
        let program = modules.find(|path| is_interpreter(file_name(path)) && !path.contains(".so"));
        Self {
            model,
            has_own_file: loose().next().is_some() || !programs.is_empty(),
            programs,
            libraries: (program.filter(|_| code.has_scripts()))
                .map(|path| format!("{}/lib", path.rsplitn(3, '/').nth(2).unwrap_or_default())),
        }
    }

    /// Whether the function is the user's; `None` if scripts have no bearing on that.
    pub fn has(&self, function: &Function) -> Option<bool> {
        let file = self.model.code.text(function.file);
        if let Some(language) = function.language {
            return Some(match package_of(file) {
                Some(package) => self.programs.contains(&package),
                None => language == Language::Jit || !is_generated(file) || !self.has_own_file,
            });
        }
        // The user's own extension has its debug info, and is not installed.
        let module = &self.model.tables.modules[function.module as usize].path;
        let is_installed = |libraries: &String| function.file == 0 || module.starts_with(libraries);
        let is_foreign = self.model.code.has_scripts()
            && function.module != 0
            && (package_of(module).is_some() || self.libraries.as_ref().is_some_and(is_installed));
        is_foreign.then_some(false)
    }
}
