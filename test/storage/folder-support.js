// Two models for the tests of the state folder, and a server whose disk can be full.
import { execFileSync } from 'node:child_process'
import { afterShell, serve } from '../support/cli.js'
import { openApi } from '../support/control.js'
import { modelFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'

const echo =
  'export default { handle: ([{ bytes, body }]) => [body === "grow" ? Buffer.alloc(1e6) : bytes] }'
export const files = { 'a.onnx': affine(), ...modelFolder('echo', { handler: echo }) }

/** Past a limit on the size of files, writes fail as on a full disk, and no root is needed. */
export async function serveWithDiskLimit(t) {
  const server = await serve(t, openApi, { files, command: afterShell('true') })
  server.limitFiles = (bytes) =>
    execFileSync('prlimit', [`--pid=${server.pid}`, `--fsize=${bytes}:`])
  return server
}
