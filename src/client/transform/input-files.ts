import { readdirSync, realpathSync, type Stats, statSync } from 'node:fs'
import { basename, join, resolve } from 'node:path'
import { ServeError } from '../../core/errors.js'

export interface InputFile {
  readonly path: string
  /** With links followed. It says whether two runs have the same input. */
  readonly realPath: string
  /** From the input folder, with forward slashes. */
  readonly name: string
  readonly size: number
  readonly modifiedMs: number
  /** Whether its output is written as CSV records, which may span lines. */
  readonly isCsv?: boolean | undefined
}

/** The file, or those in and under the folder by name, without hidden ones and the output's. */
export function listInputFiles(input: string, output: string): InputFile[] {
  const stats = statSync(input, { throwIfNoEntry: false })
  if (stats === undefined) throw new ServeError('USAGE', `--input ${input} does not exist.`)
  const outputStats = statSync(output, { throwIfNoEntry: false })
  if (outputStats?.isDirectory() === false) {
    throw new ServeError('USAGE', `--output ${output} is a file. Name a folder.`)
  }
  if (stats.isFile()) return [describe(input, basename(input), stats)]
  if (!stats.isDirectory()) {
    const detail = 'A pipe cannot be read twice, as resuming needs. Save it to a file.'
    throw new ServeError('USAGE', `--input ${input} is neither a file nor a folder`, detail)
  }
  const outputs = outputStats ? [realpathSync(output)] : []
  if (outputs.includes(realpathSync(input))) {
    const detail = 'The next run would take the answers for input. Name another.'
    throw new ServeError('USAGE', '--output is the same folder as --input', detail)
  }
  const files = [...walk(input, '', outputs)]
  if (files.length === 0) throw new ServeError('USAGE', `--input ${input} holds no files.`)
  return files
}

/** `closed` has the folders not to enter, which keeps a link to a parent from looping. */
function* walk(folder: string, prefix: string, closed: readonly string[]): Generator<InputFile> {
  const real = realpathSync(folder)
  if (closed.includes(real)) return
  for (const name of readdirSync(folder).sort()) {
    if (name.startsWith('.')) continue
    const path = join(folder, name)
    const stats = statSync(path, { throwIfNoEntry: false })
    if (stats?.isDirectory()) yield* walk(path, `${prefix}${name}/`, [...closed, real])
    // A broken link is listed, so that it is reported as failed and not silently missed.
    else if (stats === undefined || stats.isFile()) yield describe(path, prefix + name, stats)
  }
}

function describe(path: string, name: string, stats: Stats | undefined): InputFile {
  const realPath = stats === undefined ? resolve(path) : realpathSync(path)
  return { path, realPath, name, size: stats?.size ?? 0, modifiedMs: stats?.mtimeMs ?? 0 }
}
