// Python workers must pass the tests that threads and processes do.
import { useModelsInPython } from '../models/contract-models.js'

useModelsInPython()
await import('../models/workers.test.js')
await import('../models/interrupted-loads.test.js')
await import('../models/processes.test.js')
