//! Man pages and shell completions, made from the command's definitions for `make install`.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use clap::Command;
use clap_complete::Shell;

/// Writes them below `share`, where `man` and the shells look.
pub(crate) fn write(mut nemra: Command, share: &Path) -> io::Result<()> {
    let create = |file: String| {
        let path = share.join(file);
        path.parent().map(fs::create_dir_all).transpose().and_then(|_| File::create(path))
    };
    let run = nemra.find_subcommand("run").expect("it is defined").clone().version(env!("CARGO_PKG_VERSION"));
    let launchers = ["mpiexec", "mpirun"]
        .map(|name| run.clone().name(name).override_usage(format!("{name} [OPTIONS] PROGRAM [ARGUMENT...] [: ...]")));
    // Completions would offer even hidden commands.
    let visible = nemra.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let offered = Command::new("nemra").version(env!("CARGO_PKG_VERSION")).subcommands(visible);
    for mut command in launchers.iter().cloned().chain([offered]) {
        let name = command.get_name().to_owned();
        for (shell, file) in [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Zsh, format!("zsh/site-functions/_{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
        ] {
            clap_complete::generate(shell, &mut command, &name, &mut create(file)?);
        }
    }

    nemra = nemra.disable_help_subcommand(true);
    nemra.build();
    let subcommands = nemra.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    for command in subcommands.chain(launchers).chain([nemra.clone()]) {
        let page = clap_mangen::Man::new(command).source(concat!("nemra ", env!("CARGO_PKG_VERSION")));
        page.render(&mut create(format!("man/man1/{}", page.get_filename()))?)?;
    }
    Ok(())
}
