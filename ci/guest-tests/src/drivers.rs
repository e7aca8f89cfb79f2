//! Copies of the lab kernel's drivers, with bugs put into them.

use std::fs;

use crate::{Scratch, downloads, kernel, project_root, read, sh};

/// The lab kernel's series, such as 6.12.
pub fn kernel_series() -> String {
    let (major, minor) = rdmalab_kernel::series(&kernel().release).unwrap();
    format!("{major}.{minor}")
}

/// The lab kernel's `drivers/infiniband`. Unpacking it takes 20 s, so it is kept.
pub fn rdma_source() -> String {
    let tarball = format!("/usr/src/linux-source-{}.tar.xz", kernel_series());
    let folder = downloads().join(format!(
        "infiniband-{}",
        sh!("cksum <{tarball}").replace(' ', "-")
    ));
    if !folder.exists() {
        let partial = tempfile::tempdir_in(downloads()).unwrap();
        sh!(
            "tar -C '{}' -xf {tarball} --strip-components=3 --wildcards --no-wildcards-match-slash '*/drivers/infiniband'",
            partial.path().display()
        );
        // This fails if another test was quicker.
        let _ = fs::rename(&partial, &folder);
    }
    folder.display().to_string()
}

/// The columns of the row `name` in a table of `bugs/`.
pub fn bug(table: &str, name: &str) -> Vec<String> {
    bugs(table).into_iter().find(|row| row[0] == name).unwrap()
}

/// Every row of a table of `bugs/`.
pub fn bugs(table: &str) -> Vec<Vec<String>> {
    let text = read(project_root().join(format!("ci/guest-tests/bugs/{table}.tsv")));
    let rows = text.lines().filter(|line| !line.starts_with('#'));
    rows.map(|line| line.split('\t').map(String::from).collect())
        .collect()
}

impl Scratch {
    /// Copies the folder of `file`, which is a path in `drivers/infiniband`, and has sed edit one
    /// function of it. Gives the copy's path.
    pub fn edited_driver(&self, name: &str, file: &str, function: &str, edit: &str) -> String {
        let ((folder, file), source) = (file.rsplit_once('/').unwrap(), rdma_source());
        let script = self.write(
            &format!("{name}.sed"),
            &format!("/^\\([a-z].*[ *(]\\)\\?{function}[() ]/,/^}}/ {{ {edit} }}"),
        );
        sh!("cp -r '{source}/{folder}' {self}/{name} && sed -i -f {script} {self}/{name}/{file}");
        let is_changed =
            self.read(&format!("{name}/{file}")) != read(format!("{source}/{folder}/{file}"));
        assert!(
            is_changed,
            "the edit of {function} does not fit this kernel"
        );
        format!("{self}/{name}")
    }

    /// A copy of rxe that has this bug of `bugs/seeded.tsv`.
    pub fn seeded_driver(&self, name: &str) -> String {
        let row = bug("seeded", name);
        self.edited_driver(
            name,
            &format!("sw/rxe/{}", row[1]),
            row[2].split(',').next().unwrap(),
            &row[5],
        )
    }
}
