export const lfsPointerFault =
  'a Git LFS pointer, not the file itself. Run "git lfs pull" in the repository that it came from.'

/** What a clone holds in place of a large file until Git LFS has fetched it. */
export function isLfsPointer(text: string): boolean {
  return text.startsWith('version https://git-lfs.')
}
