import { accessSync, constants, existsSync, statSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { explain, messageOf } from '../core/errors.js'
import { absolutePlace } from '../formats/paths.js'
import { listStore } from '../sources/store.js'
import type { Finding } from './finding.js'

export async function checkModelStore(store: string | undefined): Promise<Finding> {
  const topic = 'model_store'
  if (store === undefined) {
    return { status: 'absent', topic, text: 'Not set. "ortserve serve SOURCE" needs none.' }
  }
  try {
    const { length } = await listStore(store)
    const text = `${absolutePlace(store)} holds ${length} model${length === 1 ? '' : 's'}.`
    return { status: 'ok', topic, text }
  } catch (error) {
    // If a model named at start needs the store, that model's own line fails.
    return { status: 'warn', topic, text: explain(error) }
  }
}

export function checkStateDir(stateDir: string): Finding {
  const topic = 'state_dir'
  const obstacle = obstacleToWriting(resolve(stateDir))
  if (obstacle === undefined)
    return { status: 'ok', topic, text: `${resolve(stateDir)} is writable.` }
  const text = `${obstacle}. Archives and your own handlers need it: set state_dir to a writable folder.`
  return { status: 'warn', topic, text }
}

/** A folder that does not exist yet is judged by the nearest one above it. */
export function obstacleToWriting(folder: string): string | undefined {
  if (!existsSync(folder) && dirname(folder) !== folder) return obstacleToWriting(dirname(folder))
  try {
    accessSync(folder, constants.W_OK)
    return statSync(folder).isDirectory() ? undefined : `${folder} is not a folder`
  } catch (error) {
    return messageOf(error)
  }
}
