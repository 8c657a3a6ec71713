import { spawn } from 'node:child_process'
import { readFileSync, statSync } from 'node:fs'
import { constants } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

export const root = fileURLToPath(new URL('../..', import.meta.url))

/** A program has failed, and has said why itself. */
export class ProgramFailed extends Error {
  /** @param {number} exitCode */
  constructor(exitCode) {
    super(`exit code ${exitCode}`)
    this.exitCode = exitCode
  }
}

/**
 * @param {string} path From the project's root.
 * @returns {unknown}
 */
export function readJson(path) {
  return JSON.parse(readFileSync(join(root, path), 'utf8'))
}

/**
 * Runs a Node program in the project's root, with no shell, and passes signals on to it.
 * @param {string} script
 * @param {readonly string[]} args
 */
export async function runNode(script, args) {
  const child = spawn(process.execPath, [script, ...args], { cwd: root, stdio: 'inherit' })
  const forward = (/** @type {NodeJS.Signals} */ signal) => child.kill(signal)
  process.on('SIGINT', forward).on('SIGTERM', forward)
  /** @type {number} */
  const exitCode = await new Promise((resolve, reject) => {
    child.once('error', reject)
    child.once('exit', (code, signal) =>
      resolve(code ?? 128 + constants.signals[signal ?? 'SIGKILL']),
    )
  })
  process.off('SIGINT', forward).off('SIGTERM', forward)
  if (exitCode !== 0) throw new ProgramFailed(exitCode)
}

/**
 * Runs a command of an installed package.
 * @param {string} packageName
 * @param {string} command
 * @param {readonly string[]} args
 */
export function runTool(packageName, command, args) {
  const folder = join('node_modules', packageName)
  const { bin } = /** @type {{ bin: string | Record<string, string> }} */ (
    readJson(join(folder, 'package.json'))
  )
  return runNode(join(folder, typeof bin === 'string' ? bin : (bin[command] ?? '')), args)
}

/**
 * @param {string} path From the project's root.
 * @returns {number} 0 if it is not there.
 */
export function changedAt(path) {
  return statSync(join(root, path), { throwIfNoEntry: false })?.mtimeMs ?? 0
}
