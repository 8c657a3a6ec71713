// The built-in handlers, as the build found them in `handlers/`.
import { readFileSync } from 'node:fs'
import type { BuiltInHandler } from '../core/handler-description.js'
import { bundlePath } from './package.js'

/** Sorted by name. */
export const builtInHandlers: readonly BuiltInHandler[] = JSON.parse(
  readFileSync(bundlePath('handlers/descriptions.json'), 'utf8'),
)

export const builtInHandlerNames = builtInHandlers.map(({ name }) => name)

export function findBuiltInHandler(name: string | undefined): BuiltInHandler | undefined {
  return builtInHandlers.find((handler) => handler.name === name)
}
