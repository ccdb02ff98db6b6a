/* A stand-in for NVIDIA's script. It leaves its flag for the simulated driver, and ends when that has acted. */
#include <stdio.h>
#include <unistd.h>

int main(int count, char **words) {
	char request[64];
	if (count != 3) return 2;
	snprintf(request, sizeof request, "/run/sriov-manage/%s", words[2]);
	FILE *file = fopen(request, "w");
	if (!file || fputs(words[1], file) < 0 || fclose(file) != 0) return 1;
	while (access(request, F_OK) == 0) usleep(5000);
	return 0;
}
