import { lstatSync, readdirSync, type Stats, statSync } from 'node:fs'
import { basename, join, resolve } from 'node:path'
import { resolveLinks } from '../../archive/paths.js'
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
export async function listInputFiles(input: string, output: string): Promise<InputFile[]> {
  const stats = statSync(input, { throwIfNoEntry: false })
  if (stats === undefined) throw new ServeError('USAGE', `--input ${input} does not exist.`)
  const outputStats = statSync(output, { throwIfNoEntry: false })
  if (outputStats?.isDirectory() === false) {
    throw new ServeError('USAGE', `--output ${output} is a file. Name a folder.`)
  }
  if (stats.isFile()) return [describe(input, await resolveLinks(input), basename(input), stats)]
  if (!stats.isDirectory()) {
    const detail = 'A pipe cannot be read twice, as resuming needs. Save it to a file.'
    throw new ServeError('USAGE', `--input ${input} is neither a file nor a folder`, detail)
  }
  const outputs = outputStats ? [await resolveLinks(output)] : []
  if (outputs.includes(await resolveLinks(input))) {
    const detail = 'The next run would take the answers for input. Name another.'
    throw new ServeError('USAGE', '--output is the same folder as --input', detail)
  }
  const files: InputFile[] = []
  for await (const file of walk(input, '', outputs)) files.push(file)
  if (files.length === 0) throw new ServeError('USAGE', `--input ${input} holds no files.`)
  return files
}

/** `closed` has the folders not to enter, which keeps a link to a parent from looping. */
async function* walk(
  folder: string,
  prefix: string,
  closed: readonly string[],
): AsyncGenerator<InputFile> {
  const real = await resolveLinks(folder)
  if (closed.includes(real)) return
  for (const name of readdirSync(folder).sort()) {
    if (name.startsWith('.')) continue
    const path = join(folder, name)
    const stats = statSync(path, { throwIfNoEntry: false })
    if (stats?.isDirectory()) yield* walk(path, `${prefix}${name}/`, [...closed, real])
    // A broken link is listed, so that it is reported as failed and not silently missed.
    else if (stats === undefined) yield describe(path, resolve(path), prefix + name, stats)
    else if (stats.isFile()) {
      const realPath = lstatSync(path).isSymbolicLink()
        ? await resolveLinks(path)
        : join(real, name)
      yield describe(path, realPath, prefix + name, stats)
    }
  }
}

function describe(
  path: string,
  realPath: string,
  name: string,
  stats: Stats | undefined,
): InputFile {
  return { path, realPath, name, size: stats?.size ?? 0, modifiedMs: stats?.mtimeMs ?? 0 }
}
