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
export function explainStandIn(head: Buffer): string | undefined {
  if (head.length === 0) return 'The file is empty. Copy or download it again.'
  const start = head.toString('latin1', 0, 8)
  const format = otherArchives.find(([magic]) => start.startsWith(magic))?.[1]
  if (format === undefined) return explainPlaceholder(head)
  return `It is packed with ${format}. Unpack it, or pack it again as a zip or a tar.gz.`
}

/** The stand-ins that a file of any kind may be, even one of raw weights. */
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

export const exportAdvice =
  'Export the model to ONNX first, with torch.onnx.export or `optimum-cli export onnx`.'
