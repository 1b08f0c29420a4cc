/* Passes a value round a ring, through Slurm's own library for PMI 2. */
#include <slurm/pmi2.h>
#include <stdio.h>

int main(void) {
    int spawned, size, rank, application, length, found;
    char job[256], key[32], value[256], mapping[1024];
    PMI2_Init(&spawned, &size, &rank, &application);
    PMI2_Job_GetId(job, sizeof job);
    sprintf(key, "of-%d", rank);
    sprintf(value, "a=b %d", rank);
    PMI2_KVS_Put(key, value);
    PMI2_KVS_Fence();
    sprintf(key, "of-%d", (rank + 1) % size);
    PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length);
    PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &found);
    printf("%d: %s %s\n", rank, value, mapping);
    return PMI2_Finalize();
}
