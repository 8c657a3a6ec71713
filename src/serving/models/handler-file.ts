import { rm } from 'node:fs/promises'
import { join } from 'node:path'
import type { Scratch } from '../../base/core/model-package.js'
import { bundlePath } from '../../base/system/package.js'

/** A module that a worker can import. */
export interface HandlerFile {
  readonly path: string
  release(): Promise<void>
}

export function builtInHandlerFile(name: string): HandlerFile {
  const path = bundlePath(`handlers/${name}/handler.js`)
  return { path, release: async () => {} }
}

export async function compileHandler(source: string, scratch: Scratch): Promise<HandlerFile> {
  const { bundleHandler } = await import('./handler-bundle.js')
  const folder = await scratch.makeFolder()
  const release = (): Promise<void> => rm(folder, { recursive: true, force: true })
  const path = join(folder, 'handler.mjs')
  try {
    await bundleHandler(source, path)
  } catch (error) {
    await release()
    throw error
  }
  return { path, release }
}
