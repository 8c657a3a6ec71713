import type { Document } from 'yaml'
import { messageOf } from '../core/errors.js'

export interface YamlFile {
  /** Keys may repeat in it: each reader has its own rule for that. */
  readonly tree: Document.Parsed
  /** `FILE:LINE` of an offset in the text. */
  at(offset: number | undefined): string
}

/** Parses YAML as editors save it and as web pages paste it. A fault is thrown as `refuse` makes it. */
export async function parseYaml(
  source: string,
  fileName: string,
  refuse: (origin: string, fault: string) => Error,
): Promise<YamlFile> {
  const { LineCounter, parseDocument } = await import('yaml')
  const lineCounter = new LineCounter()
  const options = { lineCounter, merge: true, prettyErrors: false, uniqueKeys: false }
  const at = (offset: number | undefined): string =>
    offset === undefined ? fileName : `${fileName}:${lineCounter.linePos(offset).line}`

  let tree: Document.Parsed
  try {
    tree = parseDocument(source.replaceAll('\u00a0', ' ').replace(/\r\n?/g, '\n'), options)
  } catch (error) {
    throw refuse(fileName, `${messageOf(error)}.`)
  }
  const [problem] = tree.errors
  if (problem === undefined) return { tree, at }
  const fault =
    problem.code === 'MULTIPLE_DOCS'
      ? 'A second YAML document starts here. Keep only one'
      : problem.message
  throw refuse(at(problem.pos[0]), `${fault}.`)
}
