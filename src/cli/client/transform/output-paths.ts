import { appendFileSync, existsSync } from 'node:fs'
import { chmod, stat } from 'node:fs/promises'
import { join, relative } from 'node:path'
import { ServeError } from '../../../base/core/errors.js'
import { resolveLinks } from '../../../base/system/files.js'
import { writeAtomically } from '../../../storage/state-folder.js'
import type { InputFile } from './input-files.js'
import { readJsonLines, toJsonLine } from './progress-file.js'

export const reportName = 'failed-records.jsonl'

/** Where everything is in an output folder. */
export class OutputPaths {
  readonly report: string
  readonly origins: string
  /** This folder exists only while a run is unfinished. */
  readonly state: string
  readonly progress: string
  /** Becomes the report. */
  readonly failures: string

  constructor(readonly folder: string) {
    this.report = join(folder, reportName)
    this.origins = join(folder, '.ortserve-outputs.jsonl')
    this.state = join(folder, '.ortserve-transform')
    this.progress = join(this.state, 'progress.jsonl')
    this.failures = join(this.state, 'failures.jsonl')
  }

  finished(name: string): string {
    return join(this.folder, `${name}.out`)
  }

  unfinished(name: string): string {
    return `${this.finished(name)}.part`
  }

  /** Numbered as by `cp --backup=numbered`. */
  backup(name: string, number: number): string {
    return `${this.finished(name)}.~${number}~`
  }
}

/** The three endings above. */
export const outputEnding = /\.out(\.part|\.~\d+~)?$/

// Which input each output of a folder is from. It stays when a run ends: a header, then a line for each.

const format = 1

export interface Origin {
  readonly name: string
  /** From the output folder, so that the two can be moved together. */
  readonly input: string
  /** The records whose lines hold an error. */
  readonly failed: readonly number[]
}

/** By the input's name. Undefined for a folder that has no list. */
export async function readOrigins(paths: OutputPaths): Promise<Map<string, Origin> | undefined> {
  if (!existsSync(paths.origins)) return undefined
  const origins = new Map<string, Origin>()
  for await (const entry of readJsonLines(paths.origins)) {
    const { name, input, failed, format: found = format } = entry
    if (found !== format) {
      const message = `${paths.origins} has format ${found}, and this ortserve reads format ${format}`
      throw new ServeError('CONFLICT', message, 'Use the version that wrote it.')
    }
    if (typeof name === 'string' && typeof input === 'string' && Array.isArray(failed))
      origins.set(name, { name, input, failed })
  }
  return origins
}

/** The list of the folder that a run writes to. */
export class OutputOrigins {
  private constructor(
    private readonly paths: OutputPaths,
    private readonly origins: Map<string, Origin>,
    private readonly realFolder: string,
  ) {}

  /** Rejects, having changed nothing, if an output of `files` would replace another input's. */
  static async open(paths: OutputPaths, files: readonly InputFile[]): Promise<OutputOrigins> {
    const origins = (await readOrigins(paths)) ?? new Map<string, Origin>()
    for (const name of origins.keys()) if (!existsSync(paths.finished(name))) origins.delete(name)
    const opened = new OutputOrigins(paths, origins, await resolveLinks(paths.folder))
    for (const file of files) {
      const earlier = origins.get(file.name)?.input
      // A broken link fails, and so replaces nothing.
      if (earlier === undefined || earlier === opened.#inputOf(file) || !existsSync(file.path))
        continue
      throw new ServeError(
        'CONFLICT',
        `${paths.finished(file.name)} holds the answers for ${join(opened.realFolder, earlier)}, not for ${file.path}`,
        'Name another --output, or remove that file.',
      )
    }
    const entries = [{ format }, ...origins.values()]
    await writeAtomically(paths.origins, entries.map(toJsonLine).join(''))
    // Whoever may read the outputs must be able to tell them from inputs.
    await chmod(paths.origins, (await stat(paths.folder)).mode & 0o666)
    return opened
  }

  get(name: string): Origin | undefined {
    return this.origins.get(name)
  }

  add(file: InputFile, failed: readonly number[]): void {
    const origin = { name: file.name, input: this.#inputOf(file), failed }
    appendFileSync(this.paths.origins, toJsonLine(origin))
    this.origins.set(file.name, origin)
  }

  #inputOf({ realPath }: InputFile): string {
    return relative(this.realFolder, realPath)
  }
}
