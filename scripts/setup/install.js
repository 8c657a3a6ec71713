import { existsSync } from 'node:fs'
import { basename, join } from 'node:path'
import { readJson, root, runNode } from './project.js'

/** @typedef {{ packages: Record<string, { version?: string, optional?: boolean }> }} LockFile */

/** npm writes this last, so an interrupted install has none. */
const installRecord = 'node_modules/.package-lock.json'

/** Each outranks a setting that the user, or an outer npm command, may have put in the environment. */
const installFlags = [
  '--include=dev',
  '--include=optional',
  '--ignore-scripts',
  '--package-lock',
  '--no-global',
  '--location=project',
  '--no-dry-run',
  '--no-audit',
  '--no-fund',
]

/** Installs what the lock file lists. Uses no network if that is all there. */
export async function install() {
  const hasInstall = existsSync(join(root, installRecord))
  if (hasInstall && matchesLockFile()) return
  const npm = process.env.npm_execpath
  if (npm === undefined || !basename(npm).startsWith('npm')) {
    throw new Error('The packages are not installed. Run "npm ci".')
  }
  console.error('Installing packages...')
  // An update in place keeps the CUDA provider, which "npm ci" would remove.
  const command = hasInstall ? ['install', '--no-save'] : ['ci']
  await runNode(npm, [...command, '--prefix', root, ...installFlags])
}

function matchesLockFile() {
  const locked = /** @type {LockFile} */ (readJson('package-lock.json')).packages
  const installed = /** @type {LockFile} */ (readJson(installRecord)).packages
  return Object.entries(locked).every(
    ([path, { version, optional }]) =>
      path === '' ||
      optional ||
      (installed[path]?.version === version && existsSync(join(root, path))),
  )
}
