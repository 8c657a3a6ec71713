import { basename, join } from 'node:path'
import { explain } from '../core/errors.js'
import { type Entry, readPropertiesFile } from './entries.js'
import { parseModelSnapshot, type SavedModel } from './model-snapshot.js'
import { isOwnSnapshot, listSnapshots } from './snapshot-folder.js'
import type { Note } from './values.js'

/** A snapshot in TorchServe's format that nobody named. */
export interface FoundSnapshot {
  readonly path: string
  /** This server wrote it. */
  readonly isOwn: boolean
  readonly models: readonly SavedModel[]
}

export interface Find {
  readonly snapshot: FoundSnapshot
  readonly entries: readonly Entry[]
}

/** The newest that can be read. TorchServe does not write them atomically. */
export async function findSnapshot(folder: string, notes: Note[]): Promise<Find | undefined> {
  for (const name of await listSnapshots(folder)) {
    const path = join(folder, name)
    try {
      return await readFind(path)
    } catch (error) {
      notes.push({ level: 'warn', message: `Skipped the snapshot ${path}: ${explain(error)}` })
    }
  }
  return undefined
}

async function readFind(path: string): Promise<Find> {
  // With no variables: a file in the log folder has no business reading them.
  const entries = await readPropertiesFile(path, {})
  const entryOf = (key: string): Entry | undefined => entries.findLast((it) => it.key === key)
  const saved = parseModelSnapshot(entryOf('model_snapshot'))
  if (saved === undefined) throw new Error('It has no model_snapshot.')
  const named = (entryOf('load_models')?.value ?? '')
    .split(',')
    .map((it) => basename(it.replace(/^[^=:/]+=/, '').trim()))
  const models = saved.map((it) => ({ ...it, wasNamed: it.wasNamed || named.includes(it.marName) }))
  return { snapshot: { path, isOwn: await isOwnSnapshot(path), models }, entries }
}
