// Python workers must pass the tests that threads and processes do.
import { useModelsInPython } from '../serving/models/contract-models.js'

useModelsInPython()
await import('../serving/models/workers.test.js')
await import('../serving/models/interrupted-loads.test.js')
await import('../serving/models/processes.test.js')
