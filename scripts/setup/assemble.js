import { readFileSync, statSync, writeFileSync } from 'node:fs'

/**
 * Turns WebAssembly text into its binary, unless that is up to date.
 * @param {string} source
 * @param {string} output
 */
export async function assemble(source, output) {
  const madeAt = statSync(output, { throwIfNoEntry: false })?.mtimeMs ?? 0
  if (madeAt > statSync(source).mtimeMs) return
  const { default: loadWabt } = await import('wabt')
  const module = (await loadWabt()).parseWat(source, readFileSync(source, 'utf8'))
  module.validate()
  writeFileSync(output, module.toBinary({}).buffer)
}
