/**
 * Recognises, from its first bytes, a file that people often get in place of a model or an
 * archive. Returns what it is and how to get the real one.
 */
export function explainStandIn(head: Buffer): string | undefined {
  if (head.length === 0) return 'The file is empty. Copy or download it again.'
  const text = head.toString('latin1', 0, 256)
  if (text.startsWith('version https://git-lfs')) {
    return 'It is a Git LFS pointer. Run `git lfs pull` to fetch the real file.'
  }
  if (/^(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)/i.test(text)) {
    return "It is a web page. Use the link that downloads the file, not the link to the file's page."
  }
  return undefined
}

export const exportAdvice =
  'Export the model to ONNX first, with torch.onnx.export or `optimum-cli export onnx`.'
