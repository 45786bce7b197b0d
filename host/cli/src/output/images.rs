//! The images that hosts have.

use shoal_model::image_cache::{CachedImage, ImageCache};
use shoal_model::{clip, plural};

use super::tables::{MESSAGE_BYTES, headed, or_dash, rounded};
use super::{age, plain};

/// Enough of a checksum to tell two images apart. The JSON has all of it.
const DIGEST_DIGITS: usize = 12;

pub(crate) fn caches(caches: &[ImageCache]) -> String {
    let row = |(cache, image): (&ImageCache, &CachedImage)| {
        [
            cache.host.to_string(),
            or_dash(cache.provider.as_ref()),
            name(image),
            or_dash(image.size_bytes.map(size)),
            if image.used_by.is_empty() { or_dash(image.used_at.map(age)) } else { "now".into() },
            clip(image.used_by.join(", "), MESSAGE_BYTES),
        ]
    };
    headed(
        ["HOST", "PROVIDER", "IMAGE", "SIZE", "LAST USED", "USED BY"],
        all_images(caches).map(row),
    )
}

/// Returns a line for each pruned image and a total, or `None` if there are no such images.
pub(crate) fn pruned(caches: &[ImageCache], dry_run: bool) -> Option<String> {
    let (removed, freed) =
        if dry_run { ("would remove", "would free") } else { ("removed", "freed") };
    let line = |(cache, image): (_, &CachedImage)| {
        let size = or_dash(image.size_bytes.map(size));
        plain(&format!("{} {removed} {}, {size}", cache_label(cache), name(image)))
    };
    let lines: Vec<_> = all_images(caches).map(line).collect();
    let bytes =
        all_images(caches).filter_map(|(_, image)| image.size_bytes).fold(0, u64::saturating_add);
    let total = format!("{freed} {} in {}", size(bytes), plural(lines.len(), "image"));
    (!lines.is_empty()).then(|| format!("{}\n{total}", lines.join("\n")))
}

pub(crate) fn cache_label(ImageCache { host, provider, .. }: &ImageCache) -> String {
    provider.as_ref().map_or_else(|| host.to_string(), |provider| format!("{host} ({provider})"))
}

fn all_images(caches: &[ImageCache]) -> impl Iterator<Item = (&ImageCache, &CachedImage)> {
    caches.iter().flat_map(|cache| cache.images.iter().map(move |image| (cache, image)))
}

fn name(CachedImage { image, partial, .. }: &CachedImage) -> String {
    let start = image.trim_end_matches(|c: char| c.is_ascii_hexdigit());
    let name = match image.len() - start.len() {
        64 | 128 => format!("{}…", &image[..start.len() + DIGEST_DIGITS]),
        _ => image.clone(),
    };
    if *partial { format!("{name} (partial)") } else { name }
}

fn size(bytes: u64) -> String {
    rounded(bytes.div_ceil(1 << 20))
}
