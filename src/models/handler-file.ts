import { existsSync } from 'node:fs'
import { rm } from 'node:fs/promises'
import { basename, extname, join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { ServeError } from '../core/errors.js'
import { builtInHandlers, type Scratch, scriptExtensions } from '../core/model-package.js'
import { isInside } from '../formats/paths.js'
import { didYouMean } from '../formats/suggest.js'

/** A module that a worker can import. */
export interface HandlerFile {
  readonly path: string
  release(): Promise<void>
}

export function isBuiltInHandler(handler: string): boolean {
  return builtInHandlers.some((name) => name === handler)
}

export async function prepareHandler(
  handler: string,
  modelDir: string,
  scratch: Scratch,
): Promise<HandlerFile> {
  if (isBuiltInHandler(handler)) {
    const path = fileURLToPath(new URL(`../../handlers/${handler}.js`, import.meta.url))
    return { path, release: async () => {} }
  }
  const source = findSource(handler, modelDir)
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

function findSource(handler: string, modelDir: string): string {
  const names = extname(handler) === '' ? scriptExtensions.map((it) => handler + it) : [handler]
  const found = names
    .flatMap((name) => [resolve(modelDir, name), join(modelDir, basename(name))])
    .find(
      (path) =>
        scriptExtensions.includes(extname(path)) && isInside(modelDir, path) && existsSync(path),
    )
  if (found !== undefined) return found

  const [module = ''] = handler.split(':')
  const isPython = module.endsWith('.py') || existsSync(join(modelDir, `${basename(module)}.py`))
  const choices = `Use a JavaScript or TypeScript file in the archive, or one of ${builtInHandlers.join(', ')}.`
  throw new ServeError(
    'INVALID_MODEL',
    isPython
      ? `${handler} is a Python handler, which this version cannot run`
      : `There is no handler ${handler}`,
    choices + didYouMean(handler, builtInHandlers),
  )
}
