import t from 'tap'
import { TransientError } from '../../../dist/src/base/core/errors.js'
import { runPythonTool } from '../../../dist/src/control/deploy/python-tools.js'

t.test('an export is retried for the class of its error, whatever the message says', async (t) => {
  const exporter = `
class HubDown(ConnectionError): pass
def main_export(repo, output, **options):
    raise HubDown("no route") if repo == "down" else ValueError("ConnectionError: quoted")
`
  const PYTHONPATH = t.testdir({
    optimum: { '__init__.py': '', exporters: { '__init__.py': '', 'onnx.py': exporter } },
  })
  const python = { program: 'python3', env: { PATH: process.env.PATH, PYTHONPATH } }
  const failure = (repo) =>
    runPythonTool(
      python,
      'export',
      { repo, commit: 'main', task: 'auto', output: 'unused' },
      new AbortController().signal,
    ).catch((error) => [error instanceof TransientError, error.detail])
  t.strictSame(await failure('down'), [true, 'HubDown: no route'])
  t.strictSame(await failure('broken'), [false, 'ValueError: ConnectionError: quoted'])
})
