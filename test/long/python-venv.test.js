import t from 'tap'
import { servePython, withRequirements } from '../runtime/python/support.js'

t.test("with useVenv, a model's packages go into a virtual environment of its own", async (t) => {
  const server = await servePython(
    t,
    { python: 'python3', install_py_dep_per_model: true },
    { files: withRequirements('venv', { yaml: 'useVenv: true' }) },
  )
  await server.manage('POST', '/models?url=venv&initial_workers=1')
  t.strictSame(JSON.parse((await server.predict('venv', '')).text), ['installed', true])
})
