// Decodes text files, and recognises what people often get in place of the file that they wanted.
import { asBuffer, decodeUnicode } from './body.js'

/** Decodes a file of names and paths. What is not Unicode is Windows-1252, which covers Java's Latin-1. */
export function decodeText(bytes: Uint8Array): string {
  return decodeUnicode(bytes) ?? new TextDecoder('windows-1252').decode(bytes, { stream: true })
}

/**
 * Decodes a file whose text reaches responses. If it is not Unicode, nothing says what its bytes above
 * ASCII mean. Each becomes a lone surrogate, which does no harm in a comment: see `hasUnknownBytes`.
 */
export function decodeSource(bytes: Uint8Array): string {
  const asSurrogate = (byte: string): string => String.fromCharCode(0xdc00 + byte.charCodeAt(0))
  // 0xa0 stays a no-break space, which web pages paste as indentation.
  return (
    decodeUnicode(bytes) ??
    asBuffer(bytes)
      .toString('latin1')
      .replace(/[\x80-\x9f\xa1-\xff]/g, asSurrogate)
  )
}

export function hasUnknownBytes(source: string): boolean {
  return /[\udc80-\udcff]/u.test(source)
}

export const notUtf8Problem =
  'The text is not UTF-8, and its encoding is unknown. Save the file as UTF-8.'

export const unmarkedUtf16Problem = 'UTF-16 with no byte order mark, or UTF-32. Use UTF-8.'

/** Such text passes for UTF-8, with a NUL beside each letter. */
export function isUnmarkedUtf16(text: string): boolean {
  return /^(?:(?:[^\0]\0){2}|(?:\0[^\0]){2})/.test(text.slice(0, 4))
}

export const lfsPointerProblem =
  'a Git LFS pointer, not the file itself. Run "git lfs pull" in the repository that it came from.'

/** What a clone holds in place of a large file until Git LFS has fetched it. */
export function isLfsPointer(text: string): boolean {
  return text.startsWith('version https://git-lfs.')
}

const otherArchives = [
  ['7z\xbc\xaf', '7-Zip'],
  ['Rar!\x1a', 'RAR'],
  ['\xfd7zXZ', 'xz'],
  ['BZh', 'bzip2'],
  ['\x28\xb5\x2f\xfd', 'Zstandard'],
] as const

/**
 * Recognises, from its first bytes, a file that people often get in place of a model or an
 * archive. Returns what it is and how to get the real one.
 */
export function explainWrongFile(head: Buffer): string | undefined {
  if (head.length === 0) return 'The file is empty. Copy or download it again.'
  const start = head.toString('latin1', 0, 8)
  const format = otherArchives.find(([magic]) => start.startsWith(magic))?.[1]
  if (format === undefined) return explainPlaceholder(head)
  return `It is packed with ${format}. Unpack it, or pack it again as a zip or a tar.gz.`
}

/** Recognises a placeholder for a file of any kind, even one of raw weights. */
export function explainPlaceholder(head: Buffer): string | undefined {
  const text = head.toString('latin1', 0, 256)
  if (/^(\xef\xbb\xbf)?version https:\/\/git-lfs/.test(text)) {
    return 'It is a Git LFS pointer. Run `git lfs pull` to fetch the real file.'
  }
  if (/^(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)/i.test(text)) {
    return "It is a web page. Use the link that downloads the file, not the link to the file's page."
  }
  return undefined
}
