// Finds what an interrupted run has done. The lines of an unfinished output are its own record of
// that, so there is no count that could disagree with them after a crash.
import { createReadStream, createWriteStream, existsSync, statSync } from 'node:fs'
import { rename, truncate } from 'node:fs/promises'
import { pipeline } from 'node:stream/promises'
import { ServeError } from '../../core/errors.js'
import { sum } from '../../core/numbers.js'
import type { InputFile } from './input-files.js'
import { noteFailed } from './output-folder.js'
import type { OutputPaths } from './output-paths.js'
import {
  type FileProgress,
  type RunIdentity,
  readJsonLines,
  readProgress,
  toJsonLine,
  writeProgress,
} from './progress-file.js'

/** The part of a file that need not be sent again. */
export interface Kept {
  readonly progress: FileProgress
  readonly records: number
  readonly outputBytes: number
  readonly isFinished: boolean
}

export interface Resumed {
  readonly kept: ReadonlyMap<string, Kept>
  readonly records: number
  readonly failed: number
  /** Their numbers, by file. */
  readonly failedRecords: Map<string, number[]>
  /** How many records the same command had tried, if every one of them failed. */
  readonly failedInVain: number
}

/** Leaves the stored progress true of just what is kept. A crash at any point in this is harmless. */
export async function resume(
  paths: OutputPaths,
  files: readonly InputFile[],
  identity: RunIdentity,
  tell: (notice: string) => void,
): Promise<Resumed> {
  const stored = await readProgress(paths.progress)
  const found = new Map<string, Kept>()
  for (const progress of stored?.files.values() ?? []) {
    const output = await inspectOutput(paths, progress, stored?.settings['--split'] === 'line')
    if (output) found.set(progress.name, output)
  }
  const failures = { all: 0, written: 0 }
  for await (const failure of readJsonLines(paths.failures)) {
    failures.all++
    if (isWritten(failure, found)) failures.written++
  }
  const changed = Object.keys(identity.settings).filter(
    (name) => identity.settings[name] !== stored?.settings[name],
  )

  // With no answer to lose, a mended command starts over without being told to.
  const hasAnswers = countRecords(found) > failures.written
  if (hasAnswers && changed.length > 0) {
    throw new ServeError(
      'CONFLICT',
      `${paths.folder} holds an unfinished run with another ${changed.join(' and ')}`,
      `Run that command again to finish it, or remove ${paths.state} to start over.`,
    )
  }
  if (hasAnswers && stored?.origin !== identity.origin) {
    tell(`The answers so far are from ${stored?.origin}, and the rest from ${identity.origin}.`)
  }
  const kept = hasAnswers ? unchanged(files, found, tell) : new Map<string, Kept>()
  const progress = new Map([...kept].map(([name, { progress }]) => [name, progress]))
  await writeProgress(paths.progress, { ...identity, files: progress })
  for (const [name, { isFinished, outputBytes }] of kept) {
    if (!isFinished) await truncate(paths.unfinished(name), outputBytes)
  }
  const failedRecords = await keepFailures(paths, kept)
  return {
    kept,
    records: countRecords(kept),
    failed: sum([...failedRecords.values()].map(({ length }) => length)),
    failedRecords,
    failedInVain: hasAnswers || changed.length > 0 ? 0 : failures.all,
  }
}

function unchanged(
  files: readonly InputFile[],
  found: ReadonlyMap<string, Kept>,
  tell: (notice: string) => void,
): Map<string, Kept> {
  const kept = new Map<string, Kept>()
  for (const { name, size, modifiedMs, isCsv } of files) {
    const output = found.get(name)
    if (output === undefined) continue
    const { progress } = output
    if (progress.size !== size || progress.modifiedMs !== modifiedMs)
      tell(`${name} has changed since the last run, so it starts over.`)
    else if (isCsv && !progress.isCsv && !output.isFinished)
      tell(`The output of ${name} so far is not CSV, so it starts over.`)
    else kept.set(name, output)
  }
  return kept
}

async function inspectOutput(
  paths: OutputPaths,
  progress: FileProgress,
  isSplit: boolean,
): Promise<Kept | undefined> {
  const { name, finished } = progress
  const size = statSync(paths.finished(name), { throwIfNoEntry: false })?.size
  // While the new output has not taken its place, the finished one is an earlier run's.
  const isUnderWay = existsSync(paths.unfinished(name))
  if (!isUnderWay && finished && finished.outputBytes === size)
    return { progress, ...finished, isFinished: true }
  if (!isSplit || !isUnderWay) return undefined

  let [records, outputBytes, offset, isInQuotes] = [0, 0, 0, false]
  for await (const chunk of createReadStream(paths.unfinished(name)) as AsyncIterable<Buffer>) {
    for (let at = 0; at < chunk.length; at++) {
      // In the CSV that is written here, each quote opens or closes.
      if (chunk[at] === 0x22 && progress.isCsv) isInQuotes = !isInQuotes
      if (chunk[at] !== 0x0a || isInQuotes) continue
      records++
      outputBytes = offset + at + 1
    }
    offset += chunk.length
  }
  return { progress, records, outputBytes, isFinished: false }
}

/** A failure is stored before its line of output, so the last few may be of records to send again. */
function isWritten(failure: Record<string, unknown>, kept: ReadonlyMap<string, Kept>): boolean {
  return Number(failure.record) <= (kept.get(String(failure.file))?.records ?? 0)
}

async function keepFailures(
  paths: OutputPaths,
  kept: ReadonlyMap<string, Kept>,
): Promise<Map<string, number[]>> {
  const failed = new Map<string, number[]>()
  const draft = `${paths.failures}.draft`
  await pipeline(async function* () {
    for await (const failure of readJsonLines(paths.failures)) {
      if (!isWritten(failure, kept)) continue
      noteFailed(failed, String(failure.file), failure.record)
      yield toJsonLine(failure)
    }
  }, createWriteStream(draft))
  await rename(draft, paths.failures)
  return failed
}

function countRecords(kept: ReadonlyMap<string, Kept>): number {
  return [...kept.values()].reduce((sum, { records }) => sum + records, 0)
}
