import { execFile } from 'node:child_process'
import type { PythonHandler } from '../../base/core/python.js'
import { explainUnusable, pythonEntryFile } from '../workers/python-interpreter.js'

export interface PythonReport {
  readonly executable: string
  readonly version: string
  /** The versions of those that are installed. */
  readonly packages: { readonly torchserve?: string; readonly torch?: string }
  /** In the order asked. */
  readonly handlers: readonly {
    /** As pip knows them. Imports within a function or a condition are not seen. */
    readonly missingPackages: readonly string[]
    readonly problems: readonly string[]
  }[]
}

const limitMs = 60_000

/** Asks the interpreter what it lacks, with no handler run. Rejects if the interpreter is of no use. */
export function checkPython(
  interpreter: string,
  handlers: readonly PythonHandler[],
): Promise<PythonReport> {
  return new Promise<string>((resolve, reject) => {
    const args = [pythonEntryFile, 'check']
    const child = execFile(interpreter, args, { timeout: limitMs }, (error, stdout, stderr) => {
      if (error === null) return resolve(stdout)
      const said = stderr.trim().split('\n').at(-1) || error.message
      reject(
        new Error(explainUnusable(interpreter, error.code) ?? `${interpreter} failed: ${said}`),
      )
    })
    child.stdin?.on('error', () => {}).end(JSON.stringify(handlers))
    // A site's start-up file may have printed something first.
  }).then((output) => JSON.parse(output.slice(output.lastIndexOf('\n') + 1)))
}
