//! The words that a kernel line may keep: those that the RDMA modules themselves can print.

use rdmatrace_kmod::file::{self, Catalogue};
use rustc_hash::FxHashSet;

use crate::host::modules;

/// For the messages of the kernel proper, and for a host whose modules' files cannot be read.
const COMMON: &str = "a an and are at be been by can could for from has in is no not of on or out \
    the to too was with abort access add added address after alloc allocate allocation already \
    async attach bad base bug busy call cannot channel client close cmd code command completion \
    compromised config connect connection context core count counter cpu cq cqe create created dealloc \
    dereg destroy detach detected dev device devices disable disabled dma dmar down driver dump ecc \
    enable enabled entry eq err errno error event exceeded ext failed failure fatal fault firmware \
    flags found function fw gfp gid handler hardware health hw id index init initialize internal \
    invalid kernel key leak leaked limit limits link load loaded local lost map memory miss mkey mod \
    mode modify module mr mtu nodemask null object op opcode open operation order page pages \
    parameter pci pcie pd permission pid poll port post present protection pte qp qpn query queue \
    range rc reached read reason received recovery reg register registered remote remove removed \
    reply request reset resource resources ret retry returned rip rnr roce s send set size srq state \
    status supported synd syndrome system table tainted timed timeout trace type uar umr unable \
    unknown unload unloaded up user vendor version wait warning wqe write \
    rst2init init2rtr rtr2rts rts2rts 2err 2rst active drivers infiniband sw ulp c h cold isra part \
    constprop ib ibv rdma rxe siw mlx4 mlx5 irdma bnxt re efa uverbs umem ucm ucma cm cma nvidia \
    peermem check one ufile";

pub(super) struct Vocabulary(FxHashSet<Box<str>>);

impl Vocabulary {
    pub fn common() -> Self {
        Self(COMMON.split(' ').map(Into::into).collect())
    }

    /// The common words, and those in the files of the RDMA modules and of what they depend on.
    pub fn of_loaded_modules() -> Self {
        let (mut vocabulary, catalogue) = (Self::common(), Catalogue::of(&modules::folders(&[])));
        let loaded = modules::loaded().into_iter().map(|module| module.name);
        let loaded = Vec::from_iter(loaded);
        let is_used = |name: &String| modules::holders(name).iter().any(|it| loaded.contains(it));
        let used = modules::all().into_iter().filter(is_used);
        for name in FxHashSet::from_iter(used.chain(loaded.clone())) {
            let read = |path: &_| file::read(std::path::Path::new(path)).ok();
            if let Some(bytes) = catalogue.files(&name).iter().find_map(read) {
                vocabulary.learn(&bytes);
            }
        }
        vocabulary
    }

    /// Takes the words of each C string in a module's file.
    pub fn learn(&mut self, file: &[u8]) {
        const SHORTEST_STRING: usize = 4;
        let is_text = |byte: &u8| byte.is_ascii_graphic() || b" \t\n\x01".contains(byte);
        let strings = file.split(|&byte| byte == 0);
        let strings = strings.filter(|it| it.len() >= SHORTEST_STRING && it.iter().all(is_text));
        for string in strings.map(String::from_utf8_lossy) {
            let words = string.split(|letter: char| !letter.is_ascii_alphanumeric());
            self.0
                .extend(words.map(|word| word.to_ascii_lowercase().into()));
        }
    }

    /// Whether it has every part of a word that underscores join, as in a function's name.
    pub fn has(&self, word: &str) -> bool {
        let word = word.to_ascii_lowercase();
        let mut parts = word.split('_');
        parts.all(|part| part.is_empty() || self.0.contains(part))
    }
}
